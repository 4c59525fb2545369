// A minimal supervisor: mounts the disks of two nodes in the working directory, and serves calls over the IPC channel.
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { resolve } from "node:path";
import { NodeDisks } from "../../src/disk/node-disks.ts";

const [sharedDirectory, backingDirectory, ...dataDirectories] = ["shared", "backing", "1", "2"].map((name) => {
  mkdirSync(name, { mode: 0o700 });
  return resolve(name);
});
const networkNamespaces = ["net1", "net2"].map((name) => {
  writeFileSync(name, "");
  execFileSync("unshare", [`--net=${name}`, "true"]);
  return resolve(name);
});
const children = new Set();
const startedNodes = [];

const disks = await NodeDisks.mountDisks({
  networkNamespaces,
  dataDirectories,
  sharedDirectory,
  backingDirectory,
  async killNodes(nodes) {
    const victims = [...children].filter(({ node }) => nodes.includes(node));
    for (const { child } of victims) process.kill(-child.pid, "SIGKILL");
    await Promise.all(victims.map(({ closed }) => closed));
  },
  startNodes: async (nodes) => startedNodes.push(...nodes),
});

const methods = {
  rewriteByShell: (node, command) => disks.rewriteDisk(node, () => methods.runOnNode(node, command)),
  takeStartedNodes: () => startedNodes.splice(0),
  /** Runs a shell command as a process of `node`, in its data directory. */
  async runOnNode(node, command) {
    const child = spawn("nsenter", [`--net=net${node}`, "sh", "-c", `exec 2>&1; cd ${node} && { ${command}\n}`], {
      detached: true,
    });
    const entry = { node, child, closed: once(child, "close") };
    children.add(entry);
    let output = "";
    child.stdout.on("data", (chunk) => {
      output += chunk;
    });
    const [code, signal] = await entry.closed;
    children.delete(entry);
    return { code: code ?? signal, output };
  },
};

process.on("message", async ({ id, method, parameters }) => {
  try {
    process.send({ id, result: await (method in methods ? methods : disks)[method](...parameters) });
  } catch (error) {
    process.send({ id, error: error.message });
  }
});
process.on("disconnect", () => process.exit());
process.send({ id: 0 });
