import { describe, expect, test } from "vitest";
import { formatResultLines } from "../../src/report/console.ts";
import { explainRound, formatExplanationLines } from "../../src/report/explanation.ts";
import { renderJunitReport } from "../../src/report/junit.ts";
import { formatSummary } from "../../src/report/summary.ts";
import { findPrimaryOverlaps } from "../../src/report/timing.ts";
import {
  createAnomaly,
  createLossRound,
  createReplica,
  createResult,
  createRound,
  getAddress,
  originAt,
} from "./results.ts";

const explainLastRound = (rounds, overrides) =>
  explainRound(createResult(rounds, overrides), rounds.at(-1))
    .map(({ text }) => text)
    .join("\n");

describe("the explanation", () => {
  test("names the acknowledging node, the positions, the fault and the holders", () => {
    expect(explainLastRound([createRound(1), createLossRound(2)]).split("\n")).toEqual([
      "Node 1 acknowledged 9 jobs, and then was killed. Node 2 took over without those jobs.",
      "Node 1 acknowledged them at positions 411 to 419, 20 ms to 2 ms before the kill-primary of round 2.",
      "No node holds them now.",
    ]);
  });

  test.for([
    [3100, 4000, "while the isolate-primary of round 1 was in place, 100 ms to 1.0 s after its injection", true],
    [5010, 5040, "10 ms to 40 ms after the isolate-primary of round 1 was reverted", true],
    [2000, 2000, "1.0 s before the isolate-primary of round 1", true],
    [
      2000,
      12_999,
      "the earliest 1.0 s before the isolate-primary of round 1, and the latest 1 ms before the kill-primary of round 2",
      false,
    ],
  ])(
    "relates jobs acknowledged from %i to %i ms to the fault of that time",
    ([first, last, expected, isEarlierCause]) => {
      const text = explainLastRound([
        createRound(1, { fault: "isolate-primary" }),
        createLossRound(2, { anomalies: [createAnomaly(first, last)] }),
      ]);
      expect(text).toContain(`, ${expected}.`);
      expect(text.includes("it may be the isolate-primary of round 1")).toBe(isEarlierCause);
    },
  );

  test("ignores the faults of a cluster that --keep-going replaced", () => {
    const rounds = [createLossRound(1), createLossRound(2, { anomalies: [createAnomaly(6000, 6000)] })];
    expect(explainLastRound(rounds, { options: { keepGoing: 1 } })).toContain(
      "7.0 s before the kill-primary of round 2",
    );
    expect(explainLastRound(rounds)).toContain("after the kill-primary of round 1 was reverted");
  });

  test("counts the copies on each holder, and claims nothing of a replica that was not read", () => {
    const holders = [9, 9, 4].map((count, index) => ({ address: getAddress(index + 1), count }));
    const anomalies = [createAnomaly(0, 0, { kind: "diverged", nodes: [3], holders })];
    expect(explainLastRound([createLossRound(1, { anomalies })])).toContain(
      "Node 1 and node 2 hold all of them; node 3 holds 4 of them now.",
    );
    const replicas = [createReplica(1, { state: "unreadable" }), createReplica(2)];
    expect(explainLastRound([createLossRound(1, { replicas })])).toContain(
      "No node that was read holds them now. Node 1 could not be compared.",
    );
  });

  test("names the crash site, the unsynced files and the assumptions", () => {
    const round = createLossRound(1, { crashPoint: { site: "write wal/#.wal", crash: "power-cut" } });
    round.actions[0].type = "crash-point";
    round.actions[0].effect = {
      isObserved: true,
      unsyncedFiles: [
        { path: "state", byteCount: 1 },
        { node: 1, path: "wal/0.wal", byteCount: 4096, msSinceSync: 1500 },
      ],
      assumptions: ["The server does not call syncfs."],
    };
    const text = explainLastRound([round]);
    expect(text).toContain("The power cut came at `write wal/#.wal`, while that write was pending.");
    expect(text).toContain("Node 1 had 4,096 unsynced bytes in `wal/0.wal` (last synced 1.5 s earlier). 1 more file");
    expect(text).toContain("The server does not call syncfs.");
    Object.assign(round.actions[0], { type: "crash-point", injectedAt: originAt + 2970 });
    expect(explainLastRound([round])).toContain(
      "9 jobs while it was still waiting for `write wal/#.wal`, and then lost power.",
    );
    round.actions[0] = { ...round.actions[0], injectedAt: originAt + 3000, effect: { isObserved: false } };
    expect(explainLastRound([round])).not.toContain("write wal");
  });

  test.for([
    [
      "lost",
      3100,
      2,
      "Node 1 acknowledged 9 jobs while it was isolated, and then was killed. Node 2 took over without those jobs.",
    ],
    [
      "lost",
      2900,
      1,
      "Node 1 acknowledged 9 jobs, and then was killed. It came back as the primary without those jobs.",
    ],
    ["lost", 6000, 1, "Node 1 acknowledged 9 jobs. It is the primary without those jobs."],
    [
      "diverged",
      3100,
      2,
      "Node 1 lacks 9 jobs acknowledged while it was isolated, yet it is healthy and has caught up, with the same job count as the primary.",
    ],
    [
      "diverged",
      6000,
      2,
      "Node 1 lacks 9 acknowledged jobs, yet it is healthy and has caught up, with the same job count as the primary.",
    ],
  ])("opens with what the node went through: %s at %i ms, primary %i", ([kind, offsetMs, primary, expected]) => {
    const round = createLossRound(1, {
      anomalies: [createAnomaly(offsetMs, offsetMs + 300, { kind, nodes: [1] })],
      replicas: [1, 2].map((node) => createReplica(node, { isPrimary: node === primary })),
    });
    const [kill] = round.actions;
    round.actions = [
      { ...kill, type: "isolate" },
      { ...kill, injectedAt: originAt + 3500 },
    ];
    expect(explainLastRound([round]).split("\n")[0]).toBe(expected);
  });

  test("numbers an address by the round's replicas, which a fresh cluster changes", () => {
    const result = createResult([createLossRound(1)]);
    for (const node of result.cluster.nodes) node.address += "0";
    expect(explainRound(result, result.rounds[0])[1].text).toMatch(/^Node 1 acknowledged them/);
  });

  test("names the directory entries that a power cut lost, the primary's first", () => {
    const round = createLossRound(1);
    round.actions[0].effect = {
      lostEntries: [
        { node: 2, operation: "create", path: "msgs/2.blk" },
        { node: 1, operation: "create", path: "msgs/3.blk" },
        { node: 1, operation: "unlink", path: "msgs/1.blk" },
      ],
      assumptions: ["POSIX allows this loss."],
    };
    expect(explainLastRound([round]).split("\n").slice(-2)).toEqual([
      "Node 1 lost the creation of `msgs/3.blk` and the removal of `msgs/1.blk`. 1 more directory change in the cluster was affected too.",
      "POSIX allows this loss.",
    ]);
    const laterRound = createLossRound(2, { anomalies: round.anomalies });
    expect(explainLastRound([{ ...round, verdict: "PASS" }, laterRound])).toContain("In round 1: POSIX allows");
  });

  test("names the delete that was undone, and blames the round of the delete and not that of the submit", () => {
    const [range] = createAnomaly(12_900, 12_950).acknowledgements;
    const deletes = [
      { address: range.address, count: 9, firstAckedAt: range.firstAckedAt, lastAckedAt: range.lastAckedAt },
    ];
    const jobs = [{ id: "job-0", position: "411", deletedAt: range.firstAckedAt }];
    const anomalies = [createAnomaly(100, 200, { kind: "resurrected", deletes, jobs })];
    const lines = explainLastRound([createRound(1), createLossRound(2, { anomalies })]).split("\n");
    expect(lines.slice(2)).toEqual([
      "Node 1 acknowledged deleting them, 100 ms to 50 ms before the kill-primary of round 2.",
      "The delete of `job-0`, at position 411, was acknowledged at 2026-01-01T00:00:12.900Z.",
    ]);
  });

  test("names both jobs of a position that was reused", () => {
    const earlierJob = { id: "job-a", position: "101", ackedAt: originAt + 2000 };
    const anomaly = createAnomaly(6000, 6100, {
      kind: "position-reused",
      earlierJob,
      jobs: [{ id: "job-b", position: "2" }],
    });
    expect(explainLastRound([createLossRound(1, { anomalies: [anomaly] })])).toContain(
      "`job-a` was acknowledged at position 101. `job-b` was sent after that, and got position 2.",
    );
  });

  test("names a node that came back empty", () => {
    const round = createLossRound(1);
    expect(explainLastRound([round])).not.toContain("empty");
    round.actions.push({ ...round.actions[0], type: "wipe" });
    expect(explainLastRound([round])).toContain("Node 1 came back empty, and later got its data back.");
    round.actions[1].revertedAt = undefined;
    expect(explainLastRound([round])).toContain("Node 1 came back empty, and rejoined under its old identity.");
  });

  test("says that a crash came in recovery only if its node had been restarted", () => {
    const round = createRound(1, {
      fault: "recovery-crash",
      verdict: "LIVENESS",
      crashPoint: { site: "create snap/#", crash: "kill" },
    });
    const crash = { type: "crash-point", nodes: [1], injectedAt: originAt + 5300, effect: { isObserved: true } };
    round.actions.push(crash);
    expect(explainLastRound([round])).toBe(
      "The kill came at `create snap/#`, just after that operation. That was 300 ms after the restart of node 1, while it recovered or caught up.",
    );
    crash.nodes = [2];
    expect(explainLastRound([round])).not.toContain("recover");
  });

  test("of overlapping faults names no crash that came before the jobs, or whose site was not reached", () => {
    const round = createLossRound(1, {
      crashPoint: { site: "sync wal", crash: "kill" },
      anomalies: [createAnomaly(6000, 6100)],
    });
    const [kill] = round.actions;
    kill.effect.isObserved = true;
    round.actions.push({
      ...kill,
      type: "crash-point",
      injectedAt: originAt + 7000,
      revertedAt: originAt + 8000,
      effect: {},
    });
    expect(explainLastRound([round])).not.toMatch(/was killed|sync wal/);
    round.actions.push({ ...round.actions[1], injectedAt: originAt + 5900, effect: { isObserved: true } });
    expect(explainLastRound([round])).toMatch(/^Node 1 acknowledged 9 jobs, and then crashed\./);
  });

  test("is empty for a round that passed", () => {
    expect(explainLastRound([createRound(1)])).toBe("");
  });
});

describe("the steps", () => {
  const createSteps = (roundIndex) =>
    ["Isolate node 1", "Kill node 1"].map((text, index) => ({
      text,
      at: originAt + roundIndex * 10_000 + 2000 + index * 1000,
    }));
  const formatLastRound = (rounds) => formatExplanationLines(createResult(rounds), rounds.at(-1));

  test("are numbered, with the acknowledgement of the lost jobs between them", () => {
    expect(formatLastRound([createLossRound(1, { steps: createSteps(0) })]).slice(0, 3)).toEqual([
      "1. Isolate node 1",
      "   > Node 1 acknowledged the first of 9 jobs (lost)",
      "2. Kill node 1",
    ]);
    expect(formatLastRound([createRound(1, { steps: createSteps(0) })])).toEqual([]);
  });

  test("begin with the earliest round that may be the cause", () => {
    const rounds = [0, 1].map((index) => createRound(index + 1, { steps: createSteps(index) }));
    rounds.push(createLossRound(3, { steps: createSteps(2), anomalies: [createAnomaly(12_500, 12_600)] }));
    expect(formatLastRound(rounds).filter((line) => /^\d/.test(line))).toEqual([
      "1. Round 2: Isolate node 1",
      "2. Kill node 1",
      "3. Round 3: Isolate node 1",
      "4. Kill node 1",
    ]);
  });

  test("have the history of one job of a queue", () => {
    const events = [
      ["delivered", 1100, 1],
      ["finished", 2100, 1],
      ["confirmed", 2200, 1],
      ["delivered", 4000, 2],
    ].map(([type, offsetMs, worker]) => ({ type, at: originAt + offsetMs, worker }));
    const jobs = [{ id: "job-0", ackedAt: originAt + 1000, ackedBy: getAddress(1), events }];
    const anomalies = [createAnomaly(1000, 1000, { kind: "repeated", jobs })];
    expect(formatLastRound([createLossRound(1, { steps: createSteps(0), anomalies })]).slice(0, 7)).toEqual([
      "   > Node 1 acknowledged `job-0`",
      "   > The queue delivered it to worker 1",
      "1. Isolate node 1",
      "   > Worker 1 finished it",
      "   > The queue confirmed its completion to worker 1",
      "2. Kill node 1",
      "   > The queue delivered it to worker 2",
    ]);
  });
});

test("two primaries overlap, and a handover seen in one poll does not", () => {
  const findOverlaps = (demotedAt) => {
    const changes = [
      [0, 1, "primary"],
      [10, 2, "primary"],
      [demotedAt, 1, "follower"],
    ];
    return findPrimaryOverlaps({ roleChanges: changes.map(([at, node, role]) => ({ at, node, role })), endedAt: 99 });
  };
  expect([findOverlaps(10), findOverlaps(30)]).toEqual([[], [{ nodes: [1, 2], startedAt: 10, endedAt: 30 }]]);
  const roleChanges = [1, 3].map((node) => ({ at: originAt + 8000, node, role: "primary" }));
  expect(explainLastRound([createLossRound(1)], { roleChanges })).toContain(
    "Nodes 1 and 3 reported themselves primary at the same time, for 2.0 s in round 1.",
  );
});

test("the summary counts a custom fault's failover and not a follower's, and has missing= only when some are", () => {
  const rounds = [
    createRound(1),
    createRound(2, { fault: "my-fault", nodes: [], failoverMs: 900.4 }),
    createRound(3, { fault: "kill-follower", nodes: [3], failoverMs: 2 }),
  ];
  expect(formatSummary(createResult(rounds))).toBe(
    "PASS rounds=3 acked=1200 lost=0 unknown=16 bad-replies=0 lagged=0 inconclusive=0 failover=411-900ms",
  );
  const round = createRound(1, { verdict: "LIVENESS", missing: 5, failoverMs: undefined });
  expect(formatSummary(createResult([round]))).toMatch(
    /^LIVENESS rounds=1 acked=400 lost=0 missing=5 unknown=16 .* failover=none$/,
  );
});

test("the console ends with the explanation, the lost ids, the --keep-going table and what was not tested", () => {
  const result = createResult([createLossRound(1), createRound(2), createRound(3, { fault: "pause-primary" })], {
    options: { keepGoing: 1 },
    notTested: ["power-cut", "crash-point sync a", "crash-point sync b"],
  });
  const lines = formatResultLines(result, true);
  expect(lines.join("\n")).toContain("Node 1 acknowledged them at positions 411 to 419");
  expect(lines.slice(-6)).toEqual([
    "lost: job-0 job-1 job-2 job-3 job-4 … (all in out/lost.txt)",
    "fault          rounds  with a finding",
    "kill-primary        2               1",
    "pause-primary       1               0",
    "not tested: power-cut, 2 crash sites",
    "report: out/report.html",
  ]);
});

test("the console names the log directory of a sandbox that acknowledged no job", () => {
  const round = createRound(1, { verdict: "ERROR", acked: 0 });
  expect(formatResultLines(createResult([round]), true)).toContain("logs: out/cluster/");
  expect(formatResultLines(createResult(), true).join("\n")).not.toContain("logs:");
});

test("the --keep-going table counts a skipped round only if its check had a finding", () => {
  const rounds = [createLossRound(1, { isSkipped: true }), createRound(2, { isSkipped: true })];
  expect(formatResultLines(createResult(rounds, { options: { keepGoing: 1 } }), false)).toContain(
    "kill-primary       1               1",
  );
});

describe("junit.xml", () => {
  test("has the explanation as the text of a failure, and INCONCLUSIVE as an error", () => {
    const xml = renderJunitReport(
      createResult([
        createLossRound(1),
        createRound(2, { verdict: "INCONSISTENT" }),
        createRound(3, { verdict: "INCONCLUSIVE" }),
        createRound(4, { isSkipped: true }),
      ]),
    );
    expect(xml).toMatch(/tests="4" failures="2" errors="1" .* skipped="1"/);
    expect(xml).toMatch(
      /<failure type="DATA LOSS"[^>]*>[^<]*\nNode 1 acknowledged them [^<]*\nlost: job-0 [^<]*<\/failure>/,
    );
  });

  test("does not pass where the run failed outside any round", () => {
    const xml = renderJunitReport(createResult([createRound(1)], { verdict: "ERROR", reason: "the disk is full" }));
    expect(xml).toMatch(/name="the soak".*<error type="ERROR"[^>]*>ERROR: the disk is full</);
    expect(renderJunitReport(createResult())).toContain('tests="1" failures="0" errors="0"');
  });
});
