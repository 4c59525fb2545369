/** Without namespaces, the sandbox must check that no real server is at its addresses, and must clean up after itself. */

import { once } from "node:events";
import { rmSync } from "node:fs";
import { connect } from "node:net";
import { listProcessTree, type ProcessInfo, readProcessTag, signalProcessTree } from "../../platform/processes.ts";
import { waitUntil } from "../../platform/wait.ts";
import type { SandboxFile } from "../schema.ts";
import { type Layout, tagCount } from "./layout.ts";

async function isListening(host: string, port: number): Promise<boolean> {
  const socket = connect(port, host);
  try {
    await once(socket, "connect", { signal: AbortSignal.timeout(1000) });
    return true;
  } catch {
    return false;
  } finally {
    socket.destroy();
  }
}

/** The ports that the file's commands name, as `:2380`, `--port 6379` or `port = 5432`. */
function listCommandPorts(
  { url, setup, processes, services }: SandboxFile,
  settings: Record<string, string>,
): number[] {
  const texts = [url, setup, ...Object.values(processes), ...Object.values(services)];
  const text = texts.join("\n").replace(/\$?\{(\w+)\}|\$(\w+)/g, (match, a, b) => settings[a ?? b] ?? match);
  return Array.from(text.matchAll(/(?::|\bport["\s=:]+)(\d{2,5})\b/gi), ([, port]) => Number(port));
}

export async function assertAddressesUnused(
  hosts: string[],
  urlPorts: number[],
  file: SandboxFile,
  settings: Record<string, string>,
): Promise<void> {
  const ports = new Set([...urlPorts, ...listCommandPorts(file, settings)].filter((port) => port > 0 && port < 65_536));
  for (const host of hosts) {
    for (const port of ports) {
      if (!(await isListening(host, port))) continue;
      throw new Error(
        `a server already answers on ${host}:${port}, and without namespaces the soak could write to it; ` +
          "stop it, bind it to one address, or change the port in the cluster file",
      );
    }
  }
}

/** Kills the sandbox's processes, and removes its directory. The driver and the supervisor both call it, as either may die. */
export async function removeLoopbackSandbox({ firstTag, rootDirectory }: Layout): Promise<void> {
  const isSandboxTag = (tag: number): boolean => tag >= firstTag && tag < firstTag + tagCount;
  const listMembers = (): ProcessInfo[] =>
    listProcessTree(({ pid }) => pid !== process.pid && isSandboxTag(readProcessTag(pid)));
  signalProcessTree(listMembers, "SIGKILL");
  await waitUntil(() => listMembers().length === 0, 5000, 10);
  rmSync(rootDirectory, { recursive: true, force: true, maxRetries: 3 });
}
