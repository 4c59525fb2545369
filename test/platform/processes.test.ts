import { readFileSync } from "node:fs";
import { expect, test, vi } from "vitest";
import { inspectProcess } from "../../src/platform/processes.ts";

// The state X lasts for microseconds, so no test can catch a real process in it.
vi.mock("node:fs", () => ({ readFileSync: vi.fn(), readdirSync: vi.fn() }));

test.for([
  ["S", 1, true],
  ["Z", 2, true],
  ["Z", 1, false],
  ["X", 0, false],
])("a process in the state %s with %i threads is running: %s", ([state, threadCount, isRunning]) => {
  readFileSync.mockReturnValue(`7 (a server) ${state} 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 ${threadCount} 0 1234`);
  expect(inspectProcess(7) !== undefined).toBe(isRunning);
});
