/** `xce_test node`: the end of the ssh driver that runs on a node. It answers requests on stdin. */

import { defineCommand } from "citty";
import { serveCalls } from "../../platform/rpc.ts";
import { Status } from "../../platform/status.ts";
import { formatLastLines } from "../../platform/text.ts";
import { describeNetwork } from "./network.ts";
import { pauseServer, renewPause, resumeServer, watchLease } from "./pause.ts";
import {
  findServer,
  listServerTree,
  type NodeContext,
  runAsRoot,
  runShell,
  signalTree,
  startServer,
  stopServer,
} from "./server.ts";

const maxLogBytes = 32 * 1024;

const operations = {
  describeNetwork: async (_: NodeContext) => describeNetwork(),
  async checkServer(context: NodeContext): Promise<void> {
    const tree = await listServerTree(context);
    await signalTree(() => tree, 0);
  },
  findServer,
  stopServer,
  startServer,
  pauseServer,
  renewPause,
  resumeServer,
  async runNft(_: NodeContext, script: string): Promise<string> {
    const { status, stdout, stderr } = await runAsRoot(["nft", script]);
    if (status === 0) return stdout;
    throw new Error(`nft failed; it needs nftables, and a root login or "sudo nft": ${formatLastLines(stderr)}`);
  },
  async readLog(context: NodeContext, command: string): Promise<string> {
    const log = Buffer.from((await runShell(context, `exec 2>&1\n${command}`)).stdout);
    return log.length > maxLogBytes
      ? log.toString("utf8", log.indexOf(10, log.length - maxLogBytes) + 1 || log.length)
      : log.toString();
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
