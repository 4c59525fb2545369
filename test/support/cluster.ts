import { expect } from "vitest";
import { createSandbox } from "./binary.ts";

/** A sandbox with a reference cluster running in it, which XCE_MASTERS names. */
export async function startReferenceCluster(...flags) {
  const sandbox = createSandbox();
  const cluster = (...args) => sandbox.run(["cluster", ...args]);
  const { code, out, err } = await cluster("up", "--port", 0, ...flags);
  expect({ code, err }).toEqual({ code: 0, err: "" });
  sandbox.env.XCE_MASTERS = out.trim();
  const getRoles = async () => (await cluster("status")).out.match(/\w+$/gm);
  const pid = (node) => Number.parseInt(sandbox.read(`cluster/node-${node}.pid`), 10);
  return { ...sandbox, url: out.trim(), cluster, getRoles, pid };
}
