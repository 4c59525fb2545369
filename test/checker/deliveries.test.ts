import fc from "fast-check";
import { expect, test } from "vitest";
import { DeliveryLog } from "../../src/checker/deliveries.ts";
import { History } from "../../src/checker/history.ts";
import { forAll } from "../support/property.ts";

const tickMs = 100;
const payloadBytes = 32;
const generateTime = (minMs, maxMs) => fc.integer({ min: minMs / tickMs, max: maxMs / tickMs }).map((n) => n * tickMs);
const worker = fc.integer({ min: 1, max: 3 });
const pause = fc.record({
  worker,
  type: fc.constantFrom("paused", "nodes-paused"),
  at: generateTime(0, 15_000),
  durationMs: generateTime(100, 6000),
});
/** A delivery that the queue sends `leadMs` before it stores the completion. Its worker may die before it finishes. */
const attempt = fc.record({
  worker,
  leadMs: generateTime(0, 3000),
  transitMs: generateTime(0, 1000),
  isFinished: fc.boolean(),
});
const job = fc.record({
  submit: fc.constantFrom("acked", "acked", "resent", "unknown", "unknown-not-stored", "refused"),
  worker,
  completedAt: generateTime(4000, 12_000),
  confirmationDelayMs: fc.option(generateTime(0, 2000)),
  otherAttempts: fc.array(attempt, { maxLength: 3 }),
});
const scenario = fc.record({
  jobs: fc.array(job, { maxLength: 8 }),
  pauses: fc.array(pause, { maxLength: 5 }),
  order: fc.infiniteStream(fc.nat()),
});

const getId = (index) => `0-0-${index + 1}-0`;
const createRow = (type, at, id) => ({ type, at, id, payloadBytes });

/** When a message that needs `transitMs` arrives, if it makes no progress during a pause that concerns `receiver`. */
function getArrivalTime(pauses, receiver, sentAt, transitMs) {
  const isPaused = (time) =>
    pauses.some(
      ({ worker, type, at, durationMs }) =>
        (type === "nodes-paused" || worker === receiver) && at <= time && time < at + durationMs,
    );
  let time = sentAt;
  for (let remainingMs = transitMs; remainingMs > 0 || isPaused(time); time += tickMs)
    if (!isPaused(time)) remainingMs -= tickMs;
  return time;
}

/** The journals of a correct at-least-once queue. Each row is paired with its worker. */
function simulateQueue({ jobs, pauses }) {
  const entries = [];
  const rows = pauses.map(({ worker, type, at, durationMs }) => [worker, { type, at, endAt: at + durationMs }]);
  for (const [index, { submit, worker, completedAt, confirmationDelayMs, otherAttempts }] of jobs.entries()) {
    const id = getId(index);
    const outcome = { resent: "acked", "unknown-not-stored": "unknown" }[submit] ?? submit;
    entries.push({ id, outcome, start: 0, end: 1, payloadBytes, isResent: submit === "resent" });
    if (submit === "refused" || submit === "unknown-not-stored") continue;
    rows.push([worker, createRow("delivered", 500, id)], [worker, createRow("finished", 600, id)]);
    if (confirmationDelayMs !== null)
      rows.push([worker, createRow("confirmed", completedAt + confirmationDelayMs, id)]);
    for (const { worker, leadMs, transitMs, isFinished } of otherAttempts) {
      const arrivedAt = getArrivalTime(pauses, worker, completedAt - leadMs, transitMs);
      rows.push([worker, createRow("delivered", arrivedAt, id)]);
      if (isFinished) rows.push([worker, createRow("finished", arrivedAt + tickMs, id)]);
    }
    // The client may have sent such a submit twice, and the second copy is a job of its own.
    if (submit !== "acked") rows.push([worker, createRow("delivered", 90_000, id)]);
  }
  return { entries, rows };
}

/** Checks a correct queue's journals, with `planted` entries and rows added, in a random order of the rows. */
function checkScenario(scenario, planted = {}) {
  const { entries, rows } = simulateQueue(scenario);
  const history = new History();
  for (const entry of [...entries, ...(planted.entries ?? [])]) history.addEntry(entry);
  const log = new DeliveryLog(history);
  const keyedRows = [...rows, ...(planted.rows ?? [])].map((row) => [scenario.order.next().value, row]);
  for (const [, [worker, row]] of keyedRows.sort(([a], [b]) => a - b)) log.addRow(worker, row);
  const { status, anomalies } = log.findAnomalies(planted.heldCount ?? 0, planted.allowsRepeats ?? false);
  const summaries = [...anomalies].map(([kind, { count, indexes }]) => [
    kind,
    [count, ...indexes.map((index) => history.getId(index))],
  ]);
  return { status, ...Object.fromEntries(summaries) };
}

const id = getId(100);
const createEntry = (id, outcome = "acked") => ({ id, outcome, start: 0, end: 1, payloadBytes });
const finishedRun = [
  [1, createRow("delivered", 100, id)],
  [1, createRow("finished", 200, id)],
];

test("no history of a correct at-least-once queue has an anomaly", () =>
  forAll(scenario, fc.nat(3), (scenario, heldCount) => {
    expect(checkScenario(scenario, { heldCount })).toEqual({ status: 0 });
  }));

test("a job that never finishes is lost if the queue is empty, and stalled if it is not", () =>
  forAll(scenario, fc.boolean(), fc.nat(3), (scenario, isDelivered, heldCount) => {
    const planted = { entries: [createEntry(id)], rows: isDelivered ? finishedRun.slice(0, 1) : [], heldCount };
    const expected = heldCount === 0 ? { status: 4, lost: [1, id] } : { status: 5, stalled: [1, id] };
    expect(checkScenario(scenario, planted)).toEqual(expected);
  }));

test("of three unfinished jobs in a queue that holds one, two are lost", () =>
  forAll(scenario, (scenario) => {
    const ids = [100, 101, 102].map(getId);
    expect(checkScenario(scenario, { entries: ids.map((id) => createEntry(id)), heldCount: 1 })).toEqual({
      status: 4,
      lost: [2, ...ids],
      stalled: [1, ...ids],
    });
  }));

test("a delivery more than an unpaused second after the confirmation is repeated, unless repeats are allowed", () =>
  forAll(scenario, worker, generateTime(300, 15_000), generateTime(1100, 3000), (scenario, worker, at, delayMs) => {
    const deliveredAt = getArrivalTime(scenario.pauses, worker, at, delayMs);
    const rows = [
      ...finishedRun,
      [1, createRow("confirmed", at, id)],
      [worker, createRow("delivered", deliveredAt, id)],
    ];
    const planted = { entries: [createEntry(id)], rows };
    expect(checkScenario(scenario, planted)).toEqual({ status: 6, repeated: [1, id] });
    expect(checkScenario(scenario, { ...planted, allowsRepeats: true })).toEqual({ status: 0 });
  }));

test("any delivery with another payload is corrupted", () =>
  forAll(scenario, fc.constantFrom(0, 31, 33), (scenario, payloadBytes) => {
    const rows = [...finishedRun, [2, { ...createRow("delivered", 150, id), payloadBytes }]];
    expect(checkScenario(scenario, { entries: [createEntry(id)], rows })).toEqual({ status: 4, corrupted: [1, id] });
  }));

test("the delivery of a job that was refused or never sent is unexpected", () =>
  forAll(scenario, fc.constantFrom([], [createEntry(id, "refused")]), (scenario, entries) => {
    expect(checkScenario(scenario, { entries, rows: finishedRun })).toEqual({ status: 6, unexpected: [1, id] });
  }));
