import { expect, test } from "vitest";
import { listNodes } from "../../src/soak/context.ts";
import { checkHealth } from "../../src/soak/health.ts";
import { NodeTable } from "../../src/soak/node-table.ts";

/** `members` reports each of `standbyNames` in turn, and then the last. */
function createContext(standbyNames) {
  const getMembers = () => {
    const synchronousStandbys = standbyNames.length > 1 ? standbyNames.shift() : standbyNames[0];
    return [{ address: "a:1", role: "primary", synchronousStandbys }];
  };
  const run = async (line) => ({ status: 0, result: line === "members" ? { members: getMembers() } : {} });
  const { signal } = new AbortController();
  const scope = { url: { system: {} }, run, runWait: async () => {} };
  return {
    scope,
    signal,
    cluster: { isOwned: true },
    nodeTable: new NodeTable(() => {}),
    output: { writeEvent() {} },
    electTimeoutMs: 2000,
  };
}

test("a primary that had a synchronous standby must have one again before the next fault", async () => {
  const standbyNames = [undefined, "b", undefined, undefined, "c"];
  const context = createContext(standbyNames);
  await checkHealth(context);
  await listNodes(context);
  await checkHealth(context);
  expect([standbyNames, context.synchronousStandbys]).toEqual([["c"], "a:1 c"]);
  standbyNames[0] = undefined;
  await expect(checkHealth(context)).rejects.toMatchObject({ status: 3, message: expect.stringContaining("standby") });
});

test("an asynchronous primary needs no standby", async () => {
  const context = createContext([undefined]);
  await checkHealth(context);
  await expect(checkHealth(context)).resolves.toBeUndefined();
});
