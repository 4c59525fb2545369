import { readdirSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { createSandbox } from "../support/binary.ts";
import { getEnding, getLastLine, startExternalCluster } from "../support/soak.ts";

test("a paused primary that nobody replaces is LIVENESS", async () => {
  const flags = "--defect no-election --faults pause-primary --rounds 1 --elect-timeout 2500".split(" ");
  expect(getEnding(await createSandbox().run(["soak", ...flags]))).toEqual([5, "LIVENESS"]);
});

test("a --duration that is too short still runs every named fault", async () => {
  const result = await createSandbox().run([
    "soak",
    "--duration",
    "0.001",
    "--faults",
    "kill-follower,restart-primary",
  ]);
  expect(getLastLine(result)).toMatch(/^PASS rounds=2 /);
});

test.for([
  ["the runner", (_, child) => [child.pid]],
  [
    "every process of the soak",
    (sandbox) =>
      sandbox
        .listProcesses()
        .map(Number)
        .filter((pid) => ![1, 2, 3].some((node) => sandbox.pid(node) === pid)),
  ],
])("suspending %s for longer than --elect-timeout is no LIVENESS, and pauses the load", async ([, listPids]) => {
  const sandbox = await startExternalCluster('kill) xce_test cluster "$@"; touch now ;;');
  const { child, done } = sandbox.startSoak("--elect-timeout", 2000, "--max-failover", 2000);
  await expect.poll(() => sandbox.read("now"), { timeout: 20_000, interval: 5 }).toBe("");
  await sleep(100);
  const pids = listPids(sandbox, child);
  await sandbox.runShell(`kill -STOP ${pids.join(" ")}`);
  await sleep(1500);
  const journal = sandbox.read("out/journal-1.tsv");
  await sleep(1500);
  expect(sandbox.read("out/journal-1.tsv")).toBe(journal);
  await sandbox.runShell(`kill -CONT ${pids.join(" ")}`);
  const result = await done;
  expect(getEnding(result), result.out).toEqual([0, "PASS"]);
});

test("a supervised restart is a PASS, and a supervised kill that did nothing is an ERROR", async () => {
  const sandbox = await startExternalCluster(
    'kill) [ -e idle ] || { xce_test cluster "$@"; xce_test cluster start $2; } ;;',
  );
  expect([getEnding(await sandbox.soak("--supervised")), sandbox.listCalls()]).toEqual([[0, "PASS"], ["kill"]]);
  sandbox.write("idle", "");
  expect(getEnding(await sandbox.soak("--supervised", "--out", "idle-out", "--elect-timeout", 1000))).toEqual([
    1,
    "ERROR",
  ]);
});

test("the arguments of a control command are only in files of mode 0600", async () => {
  const sandbox = await startExternalCluster('start) xce_test cluster "$@"; echo "rejected $WORD"; exit 1 ;;');
  const { out, err } = await sandbox.soak("--control", "env WORD='open sesame' ./control");
  const exposed = readdirSync(sandbox.getPath("out")).filter(
    (name) => statSync(sandbox.getPath(`out/${name}`)).mode & 0o077,
  );
  expect(exposed).toEqual(expect.arrayContaining(["report.html", "junit.xml", "result.json"]));
  expect([out, err, ...exposed.map((name) => sandbox.read(`out/${name}`))].join()).not.toContain("sesame");
  expect([out, sandbox.read("out/plan.json")]).toEqual([
    expect.stringContaining("rejected"),
    expect.stringContaining("sesame"),
  ]);
});

test("a secret that is part of an address is not masked in what the control gets", async () => {
  const sandbox = await startExternalCluster();
  sandbox.env.ETCDCTL_PASSWORD = "127.0";
  expect((await sandbox.soak("--faults", "kill-follower")).code).toBe(0);
  expect(sandbox.read("calls")).toMatch(/^kill \d 127\.0\.0\.1 /);
});

test("a zx script's repeat command has the seed, and that repeats it", async () => {
  const sandbox = createSandbox({ XCE_SEED: "41" });
  sandbox.write(
    "a.ts",
    'import { soak } from "xce-test"; echo((await soak({ faults: ["kill-follower"], rounds: 1 })).result.command);',
  );
  expect(getLastLine(await sandbox.run(["zx", "a.ts"]))).toBe("XCE_SEED=41 xce_test zx a.ts");
});

test("under --duration, the last round checks every purged scope", async () => {
  const sandbox = createSandbox();
  const flags = `--duration 0.001 --faults ${Array(4).fill("kill-follower")} --max-jobs 10 --jobs 10 --rate 500 --out out`;
  expect((await sandbox.run(["soak", ...flags.split(" ")])).code).toBe(0);
  const lastRound = sandbox.read("out/transcript.log").split("injecting ").at(-1);
  expect(new Set(lastRound.match(/journal-\d\.tsv/g)).size).toBe(4);
});

describe("an adapter is tested before it is believed", () => {
  /** One node, whose jobs are the lines of a file. `list` and `onKill` are shell code. */
  function soakAdapter(list, onKill = "") {
    const sandbox = createSandbox();
    sandbox.write("jobs", "");
    sandbox.write("control", `#!/bin/sh\nif [ $1 = kill ]; then touch down; ${onKill}\nelse rm -f down; fi\n`);
    sandbox.write(
      "adapter",
      `#!/bin/sh
      print_list() { awk '{ print } END { print "end", NR }'; }
      case $1 in
        submit) [ ! -e down ] && echo $2 >>jobs && echo $2 ;;
        list) ${list} ;;
        purge) : >jobs ;;
        members) [ -e down ] && echo h:1 down || echo h:1 primary ;;
      esac`,
    );
    const flags = "--rounds 1 --jobs 10 --concurrency 2 --settle 300 --timeout 1000 --rejoin-settle 0".split(" ");
    return sandbox.run(["soak", "--masters", "exec:./adapter", "--control", "./control", ...flags]);
  }

  const correctList = "[ ! -e down ] && print_list <jobs";
  test.for([
    ["a correct list", correctList, "", 0, /^PASS /m],
    ["a correct list of a cluster that loses a job", correctList, "sed -i 1d jobs", 4, /^DATA LOSS .* lost=1 /m],
    [
      "the first page",
      "[ ! -e down ] && head -n 8 jobs | print_list",
      "",
      1,
      /list is incomplete.*ERROR .* lost=0 missing=[1-9]/s,
    ],
    [
      "the newest page",
      "[ ! -e down ] && tail -n 8 jobs | print_list",
      "",
      1,
      /list is incomplete.*ERROR .* lost=0 missing=[1-9]/s,
    ],
    ["a job that is stored twice", correctList, "sed -i 1p jobs", 6, /^INCONSISTENT /m],
    ["a loss beside a job that is stored twice", correctList, "sed -i '1d;2p' jobs", 4, /^DATA LOSS .* lost=1 /m],
    ["a list that never fails", "print_list <jobs", "", 1, /succeeded while every node was down/],
  ])("%s", async ([, list, onKill, code, pattern]) => {
    expect(await soakAdapter(list, onKill)).toMatchObject({ code, out: expect.stringMatching(pattern) });
  });
});
