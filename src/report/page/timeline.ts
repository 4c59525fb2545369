/** The page's timeline section: its key, and the data that plot.js draws. */

import plotLibrary from "uplot/dist/uPlot.iife.min.js" with { type: "text" };
import plotStyle from "uplot/dist/uPlot.min.css" with { type: "text" };
import { escapeLine } from "../../platform/text.ts";
import { findDecidingRound } from "../cause.ts";
import { findNodeNumber, formatNumber, formatRoundTitle, getFaultName } from "../format.ts";
import { Markup, markup } from "../markup.ts";
import type { RunResult } from "../result.ts";
import { describeOverlaps, type FaultInterval, findPrimaryOverlaps, getFaultIntervals } from "../timing.ts";
import plotScript from "./plot.js" with { type: "text" };

/** Seconds from the start of the run. */
type Interval = [from: number, to: number];

interface PlotData {
  /** Time, acknowledgements a second, and the mean and maximum latency in milliseconds. */
  series: (number | null)[][];
  faults: { interval: Interval; view: Interval; number: number; name: string; isFailed: boolean }[];
  /** When the jobs of each anomaly were acknowledged. */
  anomalies: { interval: Interval; label: string }[];
  /** Each bar is drawn over those before it. */
  lanes: { name: string; bars: [className: string, label: string, ...Interval][] }[];
}

const roundToThreeDigits = (value: number): number => Number(value.toPrecision(3));

/**
 * Returns the times that a zoom to a round shows. They start with its load, or with an earlier acknowledgement of an
 * affected job, and end with its last role change or acknowledgement.
 */
function getRoundExtent(
  { timeline, roleChanges }: RunResult,
  { round, injectedAt, revertedAt }: FaultInterval,
): Interval {
  const { originAt, bucketMs, ackCounts } = timeline;
  const [startIndex = 0, endIndex] = [round.startedAt, round.endedAt].map((time) =>
    Math.max(0, Math.floor((time - originAt) / bucketMs)),
  );
  const loadTimes = ackCounts
    .slice(startIndex, endIndex)
    .flatMap((count, index) => (count ? originAt + (startIndex + index) * bucketMs : []));
  const ackTimes = round.anomalies.flatMap(({ acknowledgements }) =>
    acknowledgements.map(({ firstAckedAt }) => firstAckedAt),
  );
  const lastChangeAt = roleChanges.findLast(({ at }) => at <= round.endedAt)?.at ?? 0;
  return [
    Math.min(loadTimes[0] ?? injectedAt, injectedAt, ...ackTimes),
    Math.max(revertedAt, loadTimes.at(-1) ?? 0, lastChangeAt),
  ];
}

function createPlotData(result: RunResult): PlotData {
  const { originAt, bucketMs, ackCounts, meanLatenciesMs, maxLatenciesMs } = result.timeline;
  const toInterval = (from: number, to: number): Interval => [
    Math.round(from - originAt) / 1000,
    Math.round(to - originAt) / 1000,
  ];
  const intervals = getFaultIntervals(result.rounds);
  const lastAckedAt = originAt + (ackCounts.findLastIndex(Boolean) + 1) * bucketMs;
  const lastActivityAt = Math.max(lastAckedAt, intervals.at(-1)?.revertedAt ?? 0, result.roleChanges.at(-1)?.at ?? 0);
  const plotEndAt = lastActivityAt + bucketMs + (lastActivityAt - originAt) * 0.03;
  // The buckets after the last acknowledgement are all empty, so two points stand for them.
  const indexes = Array.from({ length: (lastAckedAt - originAt) / bucketMs + 1 }, (_, index) => index);
  const getLatencies = (valuesMs: number[]): (number | null)[] => [
    ...indexes.map((index) => (ackCounts[index] ? roundToThreeDigits(Math.max(0.1, valuesMs[index] ?? 0)) : null)),
    null,
  ];
  const anomalies = result.rounds.flatMap((round) =>
    round.anomalies.flatMap(({ kind, acknowledgements }) =>
      acknowledgements.map(({ address, count, firstAckedAt, lastAckedAt }) => ({
        node: findNodeNumber(result, round, address),
        interval: toInterval(firstAckedAt, lastAckedAt),
        label: `${formatNumber(count)} ${kind}`,
      })),
    ),
  );
  const lanes = result.cluster.nodes.map(({ number }) => {
    const changes = result.roleChanges.filter(({ node }) => node === number);
    const bars: PlotData["lanes"][number]["bars"] = changes.map(({ at, role }, index) => [
      `role ${role}`,
      role,
      ...toInterval(at, changes[index + 1]?.at ?? plotEndAt),
    ]);
    for (const { round } of intervals) {
      const actions = round.actions.filter(({ nodes }) => nodes.includes(number));
      const times = actions
        .flatMap(({ injectedAt, revertedAt }) => [injectedAt, revertedAt ?? round.endedAt])
        .sort((a, b) => a - b);
      // A bar for each span in which the same actions are in place.
      for (const [index, to] of times.slice(1).entries()) {
        const from = times[index] as number;
        const activeActions = actions.filter(
          ({ injectedAt, revertedAt = to }) => injectedAt <= from && revertedAt >= to,
        );
        const label = activeActions.map(({ type }) => (type === "custom" ? round.fault : type)).join(" + ");
        if (label) bars.push(["action", label, ...toInterval(from, to)]);
      }
    }
    for (const { label, interval } of anomalies.filter((anomaly) => anomaly.node === number))
      bars.push(["anomaly", label, ...interval]);
    return { name: `node ${number}`, bars };
  });
  const overlaps = findPrimaryOverlaps(result);
  if (overlaps.length)
    lanes.push({
      name: "overlap",
      bars: overlaps.map(({ nodes, startedAt, endedAt }) => [
        "role overlap",
        `primaries ${nodes.join(" + ")}`,
        ...toInterval(startedAt, endedAt),
      ]),
    });
  return {
    series: [
      [...indexes.map((index) => ((index + 0.5) * bucketMs) / 1000), (plotEndAt - originAt) / 1000],
      [...indexes.map((index) => roundToThreeDigits(((ackCounts[index] ?? 0) * 1000) / bucketMs)), 0],
      getLatencies(meanLatenciesMs),
      getLatencies(maxLatenciesMs),
    ],
    faults: intervals.map(({ round, injectedAt, revertedAt }) => ({
      interval: toInterval(injectedAt, revertedAt),
      view: toInterval(...getRoundExtent(result, { round, injectedAt, revertedAt })),
      number: round.number,
      name: getFaultName(round),
      isFailed: round.verdict !== "PASS",
    })),
    anomalies: anomalies.map(({ interval, label }) => ({ interval, label })),
    lanes,
  };
}

export function renderTimeline(result: RunResult): Markup {
  const data = createPlotData(result);
  const json = JSON.stringify(data, (_, value) => (typeof value === "string" ? escapeLine(value) : value));
  const round = findDecidingRound(result);
  const overlaps = findPrimaryOverlaps(result);
  const renderKey = (className: string, text: string): Markup =>
    markup`<span><i class="${className}"></i> ${text}</span>`;
  return markup`<section id="timeline"><h2>Timeline <span class="controls">Drag to zoom
${round?.actions[0] && markup`<button data-round="${round.number}">Zoom to ${formatRoundTitle(round)}</button>`}
<button data-round="">Entire run</button></span></h2>
<div id="plots"></div>
<p class="key">${["primary", "follower", "starting", "down"].map((role) => renderKey(role, role))}${overlaps.length > 0 && renderKey("overlap", "several primaries")}${renderKey("action", "fault on that node")}
${renderKey("band", "fault in place")}${data.faults.some(({ isFailed }) => isFailed) && renderKey("band failed", "in a round that did not pass")}
${data.anomalies.length > 0 && renderKey("anomaly", "when the affected jobs were acknowledged")}</p>
${overlaps.length > 0 && markup`<p id="overlaps" class="note">${describeOverlaps(overlaps, "the entire run")} That alone is no anomaly: a deposed primary may not know it yet.</p>`}
<p class="note">Roles are as last polled. Latency is the mean in green and the maximum in gray. The load stops during each check.</p></section>
<style>${new Markup(plotStyle)}</style><script type="application/json" id="data">${new Markup(json.replaceAll("<", "\\u003c"))}</script>
<script>${new Markup(plotLibrary)}</script><script type="module">${new Markup(plotScript)}</script>`;
}
