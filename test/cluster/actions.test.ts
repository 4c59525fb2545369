// The action table, on real processes whose state the test reads independently.
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { ActionRunner, getActionId } from "../../src/cluster/actions.ts";
import { createLocalOperations } from "../../src/cluster/local-processes.ts";
import { ServerProcess } from "../../src/platform/server-process.ts";
import { createSandbox, findProcesses } from "../support/binary.ts";

const createAction = (type, ...numbers) => ({ type, nodes: numbers.map((number) => ({ number })) });

async function startNodes() {
  const { dir, getPath } = createSandbox();
  const servers = new Map();
  async function startNode(node) {
    if (servers.get(node)?.isRunning) return;
    const environment = { PATH: process.env.PATH, ROLE: `${dir}/${node}` };
    const command = ["sh", "-c", "sleep 600 & exec sleep 600"];
    servers.set(node, await ServerProcess.start({ command, environment, logPath: getPath("log") }));
  }
  onTestFinished(() => ServerProcess.stopAll([...servers.values()], "SIGKILL", 5000));
  const processes = createLocalOperations({ getServer: (node) => servers.get(node), startNode }, 5000);
  /** The kernel's state letters of the processes of nodes 1 and 2. */
  const readStates = () =>
    [1, 2].map((node) =>
      findProcesses(`ROLE=${dir}/${node}\0`)
        .map((pid) => /\) (\w)/.exec(readFileSync(`/proc/${pid}/stat`, "latin1"))[1])
        .join(""),
    );
  const expectStates = (...states) => expect.poll(readStates, { timeout: 10_000 }).toEqual(states);
  await Promise.all([1, 2].map(startNode));
  await expectStates("SS", "SS");
  return { actions: new ActionRunner({ processes }), expectStates };
}

test.for(["kill", "pause"])("two %s actions are in place at once, and each is reverted alone", async (type) => {
  const { actions, expectStates } = await startNodes();
  const [first, second] = [createAction(type, 1), createAction(type, 2)];
  const readEffects = async () => [await actions.readEffect(first), await actions.readEffect(second)];
  await actions.inject(first);
  expect(await readEffects()).toEqual([{ isObserved: true }, { isObserved: false }]);
  await actions.inject(second);
  await actions.revert(first);
  expect(await readEffects()).toEqual([{ isObserved: false }, { isObserved: true }]);
  await expectStates("SS", type === "kill" ? "" : "TT");
});

test.for(["kill", "terminate"])("%s stops a paused node, which is not paused after its start", async (type) => {
  const { actions, expectStates } = await startNodes();
  await actions.inject(createAction("pause", 1));
  await actions.inject(createAction(type, 1));
  expect(await actions.readEffect(createAction(type, 1))).toEqual({ isObserved: true });
  await expectStates("", "SS");
  await actions.revert(createAction("kill", 1, 2));
  await expectStates("SS", "SS");
  expect(await actions.readEffect(createAction("pause", 1))).toEqual({ isObserved: false });
});

test("an action that needs operations which the driver lacks is refused", async () => {
  await expect(new ActionRunner({}).inject(createAction("isolate", 1))).rejects.toThrow("cannot inject isolate");
});

test("an action has the id under which release 0.2 named its packet filter, whatever the order of its keys", () => {
  expect(getActionId({ percent: 5, nodes: [{ number: 2 }], type: "packet-loss" })).toBe("xce_test_23f5627d0e7c");
});
