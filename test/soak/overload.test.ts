import { availableParallelism, loadavg } from "node:os";
import { expect, test, vi } from "vitest";
import { Failure, Status } from "../../src/platform/status.ts";
import { NodeExitError } from "../../src/soak/context.ts";
import { repeatWhileOverloaded } from "../../src/soak/overload.ts";

vi.mock("node:os", async (importOriginal) => ({ ...(await importOriginal()), loadavg: vi.fn() }));

const timeout = new Failure(Status.unavailable, "not healthy");

test.for([
  ["passes late on an overloaded machine", { failureCount: 2 }, [true, 3]],
  ["is for a late takeover", { error: new Failure(Status.liveness, "no takeover") }, [true, 2]],
  ["fails for another reason", { error: new Error("no effect") }, [false, 1]],
  ["never passes", { failureCount: Infinity }, [false, 4]],
  ["times out on an idle machine", { loadPerCore: 1 }, [false, 1]],
  ["ends because a node exits", { error: new NodeExitError([]) }, [false, 1]],
  ["has the user's own timeout", { options: { electTimeout: 5 } }, [false, 1]],
  ["is for another machine's cluster", { cluster: { isOwned: false } }, [false, 1]],
  ["is part of a hunt", { plan: { rounds: [{ isGenerated: true }] } }, [false, 1]],
])("a wait that %s", async ([, { failureCount = 1, loadPerCore = 10, error = timeout, ...overrides }, expected]) => {
  loadavg.mockReturnValue([loadPerCore * availableParallelism()]);
  const context = {
    cluster: { isOwned: true },
    plan: { rounds: [] },
    options: {},
    output: { writeEvent() {} },
    signal: new AbortController().signal,
    ...overrides,
  };
  let callCount = 0;
  const wait = () => (++callCount > failureCount ? Promise.resolve(true) : Promise.reject(error));
  expect([
    await repeatWhileOverloaded(context, wait).then(
      () => true,
      () => false,
    ),
    callCount,
  ]).toEqual(expected);
});
