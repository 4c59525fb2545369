import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { addSnapshot, findAnomalies, isSettled } from "../../src/checker/anomalies.ts";
import { History } from "../../src/checker/history.ts";
import { ReplicaSnapshot } from "../../src/checker/snapshot.ts";
import { generateId, getIdBlock } from "../../src/client/ids.ts";
import { createPayload } from "../../src/journal/format.ts";
import { forAll, forSome, jobNumber } from "../support/property.ts";

const payloadBytes = 32;
const createJob = (id) => ({ id, state: "pending", command: createPayload(id, payloadBytes) });

const submit = fc.record({
  // "unrecorded" was in flight when its load was killed.
  outcome: fc.constantFrom("acked", "acked", "acked", "resent", "refused", "unknown", "unrecorded"),
  start: fc.nat(40),
  commitDelay: fc.nat(20),
  replyDelay: fc.nat(20),
  // When an attempt that has no reply takes effect, if ever. It may be after later purges.
  lateDelay: fc.option(fc.nat(300)),
  // What became of a delete that followed the acknowledgement. "deleting" was in flight when its load was killed.
  deletion: fc.option(
    fc.record({
      outcome: fc.constantFrom("deleted", "deleted", "delete-refused", "delete-unknown", "deleting"),
      commitDelay: fc.nat(5),
      replyDelay: fc.nat(5),
      lateDelay: fc.option(fc.nat(300)),
    }),
    { freq: 2 },
  ),
});
const phases = fc.array(
  fc.record({
    submits: fc.array(submit, { minLength: 3, maxLength: 8 }),
    purge: fc.constantFrom("none", "confirmed", "applied", "unapplied"),
  }),
  { minLength: 1, maxLength: 4 },
);

/** The journal of a correct cluster, and its replicated log. Each phase takes 100 ms, and may end in a purge. */
function simulateCluster(phases) {
  const history = new History();
  const log = [];
  const ids = { acked: [], refused: [], purged: [], deleted: [], undeleted: [] };
  for (const [phaseIndex, { submits, purge }] of phases.entries()) {
    for (const { outcome, commitDelay, replyDelay, lateDelay, deletion, ...times } of submits) {
      const id = generateId();
      const start = 100 * phaseIndex + times.start + 1;
      const isResent = outcome === "resent";
      const isAcked = outcome === "acked" || isResent;
      history.addIdBlock(getIdBlock(id));
      if (isAcked) log.push({ time: start + commitDelay, id });
      if (outcome !== "acked" && outcome !== "refused" && lateDelay !== null) log.push({ time: start + lateDelay, id });
      const end = start + commitDelay + replyDelay;
      if (outcome !== "unrecorded")
        history.addEntry({ id, outcome: isAcked ? "acked" : outcome, start, end, payloadBytes, isResent });
      if (outcome !== "acked" || !deletion) {
        ids[outcome]?.push(id);
        continue;
      }
      const sentAt = end + 0.1;
      history.addEntry({ id, outcome: "deleting", start: sentAt, end: sentAt });
      const isCertain = deletion.outcome === "deleted" || deletion.outcome === "delete-refused";
      const delay = isCertain ? deletion.commitDelay : deletion.lateDelay;
      if (deletion.outcome !== "delete-refused" && delay !== null)
        log.push({ time: sentAt + delay, id, isDelete: true });
      const repliedAt = sentAt + deletion.commitDelay + deletion.replyDelay;
      if (deletion.outcome !== "deleting")
        history.addEntry({ id, outcome: deletion.outcome, start: sentAt, end: repliedAt });
      if (isCertain) ids[deletion.outcome === "deleted" ? "deleted" : "undeleted"].push(id);
    }
    if (purge === "none") continue;
    history.addPurge(false);
    if (purge !== "unapplied") log.push({ time: 100 * phaseIndex + 95.5 });
    if (purge === "confirmed") history.addPurge(true);
    const ackedIds = [...ids.acked.splice(0), ...ids.undeleted.splice(0)];
    if (purge === "confirmed") ids.purged.push(...ackedIds);
  }
  log.sort((a, b) => a.time - b.time);
  function getJobs(position = log.length) {
    const applied = log.slice(0, position);
    const deletedIds = new Set(applied.flatMap(({ id, isDelete }) => (isDelete ? id : [])));
    const sincePurge = applied.slice(applied.findLastIndex(({ id }) => !id) + 1);
    return sincePurge.flatMap(({ id }) => (deletedIds.has(id) ? [] : createJob(id)));
  }
  return { history, ids, getJobs, logLength: log.length };
}

function observeReplica(history, lists, { isCaughtUp = false, ...options } = {}) {
  return lists.reduce((previous, jobs, index) => {
    const snapshot = new ReplicaSnapshot(history, { isFull: true, ...options });
    for (const job of jobs) snapshot.addJob(job);
    return addSnapshot(previous, snapshot, { startedAt: 10 * index, endedAt: 10 * index + 1, isCaughtUp });
  }, undefined);
}

/** The first of `copies` is the primary's. Each is read twice. */
function compareCopies(history, copies, options = { isCaughtUp: true }, primaryCount = 1) {
  const replicas = copies.map((jobs, index) => ({
    address: `n${index + 1}`,
    isPrimary: index < primaryCount,
    observation: observeReplica(history, [jobs, jobs], options),
  }));
  const [forward, backward] = [replicas, replicas.toReversed()].map((order) => {
    const { status, anomalies, laggingReplicas } = findAnomalies(history, order);
    const getAddresses = (set) => [...set].map(({ address }) => address).sort();
    const found = [...anomalies].map(([kind, { indexes, replicas }]) => ({
      kind,
      ids: indexes.map((index) => history.getId(index)),
      addresses: getAddresses(replicas),
    }));
    return { status, found, lagging: getAddresses(laggingReplicas) };
  });
  expect(backward).toEqual(forward);
  return forward;
}

test("no history of a correct cluster gives an anomaly, whatever its unknown outcomes and lag", () => {
  const positions = fc.array(fc.nat(100), { minLength: 4, maxLength: 4 });
  const follower = fc.record({ positions, readOrder: fc.nat(), hasPosition: fc.boolean() });
  let laggingCount = 0;
  forAll(phases, fc.array(follower, { minLength: 1, maxLength: 3 }), (phases, followers) => {
    const { history, getJobs, logLength } = simulateCluster(phases);
    const replicas = followers.map(({ positions, readOrder, hasPosition }) => {
      const [a, b, c, d] = positions.map((value) => value % (logLength + 1)).toSorted((x, y) => x - y);
      const isReadEarly = (id, from) => (readOrder >> ((history.resolveIndex(id) + from) % 31)) & 1;
      // The follower applies its log during a scan, which reads each id at its start or at its end.
      const scanJobs = (from, to) => [
        ...getJobs(from).filter(({ id }) => isReadEarly(id, from)),
        ...getJobs(to).filter(({ id }) => !isReadEarly(id, from)),
      ];
      const isCaughtUp = hasPosition && c >= logLength;
      return {
        isPrimary: false,
        observation: observeReplica(history, [scanJobs(a, b), scanJobs(c, d)], { isCaughtUp }),
      };
    });
    replicas.push({ isPrimary: true, observation: observeReplica(history, [getJobs(), getJobs()]) });
    // A check gives no verdict from a mismatch that it has read only once.
    const settled = replicas.filter(({ observation }) => isSettled(observation, 0));
    const { status, anomalies, laggingReplicas } = findAnomalies(history, settled);
    laggingCount += laggingReplicas.size;
    expect([status, [...anomalies.keys()], settled.at(-1).observation.isClean]).toEqual([0, [], true]);
  });
  expect(laggingCount).toBeGreaterThan(50);
});

const removeJob = (jobs, id) => jobs.filter((job) => job.id !== id);
const addJob = (jobs, id) => [...jobs, createJob(id)];
const corruptJob = (jobs, id) => jobs.map((job) => (job.id === id ? { ...job, command: `${job.command}x` } : job));

test.for([
  ["lost", "acked", removeJob, ["n1"], 4],
  ["lost", "acked", removeJob, ["n1", "n2", "n3"], 4],
  ["diverged", "acked", removeJob, ["n3"], 6],
  ["corrupted", "acked", corruptJob, ["n1"], 4],
  ["corrupted", "acked", corruptJob, ["n2", "n3"], 6],
  ["duplicated", "acked", addJob, ["n1"], 6],
  ["duplicated", "acked", addJob, ["n2"], 6],
  ["unexpected", "refused", addJob, ["n2"], 6],
  ["unexpected", "unsent", addJob, ["n1", "n3"], 6],
  ["resurrected", "purged", addJob, ["n1"], 6],
  ["resurrected", "purged", addJob, ["n3"], 6],
  ["resurrected", "deleted", addJob, ["n1"], 6],
  ["resurrected", "deleted", addJob, ["n2", "n3"], 6],
  ["lost", "undeleted", removeJob, ["n1"], 4],
  ["diverged", "undeleted", removeJob, ["n2"], 6],
])(
  "a planted anomaly is found and named: %s, of a job that was %s (case %#)",
  ([kind, group, plant, addresses, status]) => {
    forSome(phases, fc.nat(), (phases, choice) => {
      const { history, ids, getJobs } = simulateCluster(phases);
      const candidates = group === "unsent" ? [`0-0-${choice}-0`] : ids[group];
      fc.pre(candidates.length > 0);
      const id = candidates[choice % candidates.length];
      const copies = ["n1", "n2", "n3"].map((address) =>
        addresses.includes(address) ? plant(getJobs(), id) : getJobs(),
      );
      expect(compareCopies(history, copies)).toEqual({ status, found: [{ kind, ids: [id], addresses }], lagging: [] });
    });
  },
);

describe("with three jobs, acknowledged one after another", () => {
  const [first, second, third] = [1, 2, 3].map((number) => createJob(`0-0-${number}-0`));
  const all = [first, second, third];
  function createHistory() {
    const history = new History();
    for (const [index, { id }] of all.entries())
      history.addEntry({ id, outcome: "acked", start: 10 * index + 1, end: 10 * index + 5, payloadBytes });
    return history;
  }

  test("a follower with no position has diverged only where it shows a later job", () => {
    expect(compareCopies(createHistory(), [all, [second], [first]], {})).toEqual({
      status: 6,
      found: [{ kind: "diverged", ids: [first.id], addresses: ["n2"] }],
      lagging: ["n2", "n3"],
    });
  });

  test("of two primaries, only a job that both lack is lost", () => {
    expect(compareCopies(createHistory(), [[second, third], all], {}, 2)).toEqual({
      status: 0,
      found: [],
      lagging: ["n1"],
    });
    expect(compareCopies(createHistory(), [[third], [first, third]], {}, 2).found).toEqual([
      { kind: "lost", ids: [second.id], addresses: ["n1", "n2"] },
    ]);
  });

  test.for([
    ["a repeated entry of a scan that may repeat", [...all, first], { mayRepeatJobs: true }],
    ["a list with no payloads", all.map((job) => ({ ...job, command: "" })), { omitsPayloads: true }],
    ["a cancelled job", [{ ...first, command: "", isCancelled: true }, second, third], {}],
    ["a cancelled job that was never sent", [...all, { ...createJob("0-0-9-0"), isCancelled: true }], {}],
    [
      "anything but a missing id, without --full",
      [...corruptJob(all, first.id), first, createJob("0-0-9-0")],
      { isFull: false },
    ],
  ])("%s is no anomaly", ([, jobs, options]) => {
    expect(compareCopies(createHistory(), [jobs], options).status).toBe(0);
  });

  test("a mismatch is settled only when two reads, the settle time apart, agree on it", () => {
    const history = createHistory();
    const isSettledAfter = (lists, settleMs) => isSettled(observeReplica(history, lists), settleMs);
    expect(isSettledAfter([[first]], 0)).toBe(false);
    expect(isSettledAfter([[first], [first]], 9)).toBe(true);
    expect(isSettledAfter([[first], [first]], 10)).toBe(false);
    expect(
      isSettledAfter(
        [
          [first, second],
          [second, third],
        ],
        0,
      ),
    ).toBe(false);
  });

  test("a follower with no position has resurrected a job only where it shows one sent after the delete", () => {
    const history = createHistory();
    history.addEntry({ id: first.id, outcome: "deleted", start: 6, end: 15 });
    expect(compareCopies(history, [[second, third], all, [first, second]], {})).toEqual({
      status: 6,
      found: [{ kind: "resurrected", ids: [first.id], addresses: ["n2"] }],
      lagging: ["n3"],
    });
  });

  test.for([
    [["deleting", "delete-unknown", "deleting", "delete-refused"], 0, 0],
    [["deleting", "deleting", "delete-refused"], 0, 0],
    [["deleting", "delete-refused", "deleting", "delete-refused"], 0, 4],
    [["deleting", "delete-unknown", "deleting", "deleted"], 6, 0],
    [["deleting", "deleted", "deleting", "delete-unknown"], 6, 0],
  ])("after %j, the status is %i with the job and %i without", ([outcomes, ...statuses]) => {
    const history = createHistory();
    for (const outcome of outcomes) history.addEntry({ id: first.id, outcome, start: 30, end: 31 });
    expect([all, [second, third]].map((jobs) => compareCopies(history, [jobs]).status)).toEqual(statuses);
  });

  test("a resent job may be back after its delete", () => {
    const history = createHistory();
    history.addEntry({ id: "0-0-4-0", outcome: "acked", start: 40, end: 41, isResent: true });
    history.addEntry({ id: "0-0-4-0", outcome: "deleted", start: 42, end: 43 });
    expect([all, addJob(all, "0-0-4-0")].map((jobs) => compareCopies(history, [jobs]).status)).toEqual([0, 0]);
  });

  test("a purge affects only its own journal", () => {
    const history = createHistory();
    history.startJournal();
    history.addPurge(true);
    expect(history.ackedCount).toBe(3);
  });
});

test("the history returns every id as it was added, and keeps distinct ids apart", () => {
  const id = fc.tuple(jobNumber, fc.nat(999_999_999)).map(([n, k]) => (k % 2 ? `0-0-${n}[${k}]` : `0-0-${n}-0`));
  forAll(fc.uniqueArray(id), (ids) => {
    const history = new History();
    expect(ids.map((id) => history.getId(history.resolveIndex(id)))).toEqual(ids);
  });
  const history = new History();
  const ids = Array.from({ length: 20_000 }, (_, index) => (index % 2 ? generateId() : `0-0-7[${index + 1}]`));
  for (const id of ids) history.addEntry({ id, outcome: "acked", start: 1, end: 2 });
  expect(ids.every((id, index) => history.resolveIndex(id) === index)).toBe(true);
});

test("an expected index never changes the index of an id, even of one with two entries", () => {
  forAll(fc.array(fc.integer({ min: 1, max: 20 }), { minLength: 1 }), fc.nat(30), (numbers, expectedIndex) => {
    const history = new History();
    const ids = numbers.map((number) => `0-0-${number}-0`);
    for (const id of ids) history.addEntry({ id, outcome: "acked", start: 1, end: 2 });
    for (const id of ids) expect(history.resolveIndex(id, expectedIndex)).toBe(ids.lastIndexOf(id));
  });
});

test("a payload has the requested size, and no white space at its ends", () => {
  forAll(jobNumber, fc.integer({ min: 1, max: 200 }), (number, size) => {
    expect(createPayload(`0-0-${number}-0`, size).trim()).toHaveLength(size);
  });
});
