/** `xce_test node`: the end of the ssh driver that runs on a node. It answers requests on stdin. */

import { defineCommand } from "citty";
import { serveCalls } from "../../platform/rpc.ts";
import { Status } from "../../platform/status.ts";
import { formatLastLines } from "../../platform/text.ts";
import { describeNetwork } from "./network.ts";
import { pauseServer, renewPause, resumeServer, watchLease } from "./pause.ts";
import * as server from "./server.ts";

const maxOutputBytes = 32 * 1024;

/** What the driver can call. Each operation gets a `NodeContext` first. */
const operations = {
  describeNetwork: (_: server.NodeContext) => describeNetwork(),
  findServer: server.findServer,
  stopServer: server.stopServer,
  startServer: server.startServer,
  pauseServer,
  renewPause,
  resumeServer,
  /** Throws unless a server is running and this login may signal it. */
  async checkServer(context: server.NodeContext): Promise<void> {
    const { processes } = await server.findTargets(context);
    await server.signalTree(() => processes, 0);
  },
  async runNft(_: server.NodeContext, script: string): Promise<string> {
    const { status, stdout, stderr } = await server.runSystemProgram(["nft", script]);
    if (status === 0) return stdout;
    throw new Error(`nft failed; it needs nftables, and a root login or "sudo nft": ${formatLastLines(stderr)}`);
  },
  /** Runs a shell command, and returns the whole lines in the last 32 KiB of its stdout and stderr. */
  async readOutput(context: server.NodeContext, command: string): Promise<{ status: number; text: string }> {
    const { status, stdout } = await server.runShell(context, `exec 2>&1\n${command}`);
    const bytes = Buffer.from(stdout);
    const excessBytes = bytes.length - maxOutputBytes;
    const offset = excessBytes > 0 ? bytes.indexOf("\n", excessBytes) + 1 || bytes.length : 0;
    return { status, text: bytes.toString("utf8", offset) };
  },
};

export type Operations = typeof operations;

export const nodeCommand = defineCommand({
  meta: {
    name: "xce_test node",
    description: "Inject faults on this host, for a soak that runs it by ssh",
    hidden: true,
  },
  args: { watch: { type: "string", valueHint: "FILE", description: "End the pause of this lease when it expires" } },
  async run({ args }): Promise<number> {
    await (args.watch ? watchLease(args.watch) : serveCalls(operations));
    return Status.ok;
  },
});
