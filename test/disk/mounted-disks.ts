import { expect } from "vitest";
import { createSandbox } from "../support/binary.ts";

export const createAction = (type, numbers, fields = {}) => ({
  type,
  nodes: numbers.map((number) => ({ number })),
  ...fields,
});

/** Mounts the disks of two nodes in a private mount namespace. `call` reaches the methods of `NodeDisks`. */
export async function mountTestDisks() {
  const sandbox = createSandbox();
  const { child, done } = sandbox.start(["--mount", process.execPath, `${import.meta.dirname}/supervisor.ts`], {
    program: "unshare",
    stdio: ["pipe", "pipe", "pipe", "ipc"],
    serialization: "json",
  });
  const pendingCalls = [Promise.withResolvers()];
  child.on("message", ({ id, result, error }) =>
    error ? pendingCalls[id].reject(new Error(error)) : pendingCalls[id].resolve(result),
  );
  await Promise.race([pendingCalls[0].promise, done.then(({ err }) => Promise.reject(new Error(err)))]);

  function call(method, ...parameters) {
    const id = pendingCalls.push(Promise.withResolvers()) - 1;
    child.send({ id, method, parameters });
    return pendingCalls[id].promise;
  }

  return {
    sandbox,
    call,
    /** The path by which this process reaches a volume: "1", "2" or "shared". */
    getVolumePath: (name) => `/proc/${child.pid}/root${sandbox.dir}/${name}`,
    /** Runs a command that must succeed, and returns its output. */
    async runShell(command, node = 1) {
      const { code, output } = await call("runOnNode", node, command);
      expect(code, output).toBe(0);
      return output;
    },
    async injectFault(...parameters) {
      const action = createAction(...parameters);
      await call("inject", action);
      return { readEffect: () => call("readEffect", action), revert: () => call("revert", action) };
    },
  };
}
