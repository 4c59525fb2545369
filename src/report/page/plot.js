// Draws the timeline of report.html. It runs in the browser after uPlot has loaded, on the PlotData of timeline.ts.
const { series, faults, anomalies, lanes } = JSON.parse(document.getElementById("data").textContent);
const [times, rates, meanLatencies, maxLatencies] = series;
const container = document.getElementById("plots");
const [axisWidth, laneHeight, labelHeight, maxLabelRows] = [64, 34, 16, 5];
const plots = [];

function appendElement(parent, className, text = "", style = {}) {
  const element = Object.assign(document.createElement("div"), { className, textContent: text });
  Object.assign(element.style, style);
  return parent.appendChild(element);
}

const isVisible = ({ scales: { x } }, [from, to]) => to >= x.min && from <= x.max;

/** Returns the visible part of an interval, in CSS pixels from the left of the plot area. */
function getExtent(plot, [from, to]) {
  const { min, max } = plot.scales.x;
  const left = plot.valToPos(Math.max(from, min), "x");
  return { left, width: plot.valToPos(Math.min(to, max), "x") - left };
}

function fillInterval(plot, interval, color, height = plot.bbox.height) {
  const { left, width } = getExtent(plot, interval);
  plot.ctx.save();
  plot.ctx.fillStyle = color;
  plot.ctx.fillRect(
    plot.bbox.left + left * devicePixelRatio,
    plot.bbox.top,
    Math.max(3, width) * devicePixelRatio,
    height,
  );
  plot.ctx.restore();
}

function drawFaultBands(plot) {
  for (const { interval, isFailed } of faults)
    if (isVisible(plot, interval)) fillInterval(plot, interval, isFailed ? "#fde3b8" : "#e6eaf0");
}

function drawAnomalies(plot) {
  for (const { interval } of anomalies.filter((anomaly) => isVisible(plot, anomaly.interval))) {
    fillInterval(plot, interval, "#dc262633");
    fillInterval(plot, interval, "#dc2626", 6 * devicePixelRatio);
  }
}

/** Puts each label in the lowest row that has room for it. */
function layOutLabels(plot, labels) {
  const rowEnds = [];
  plot.ctx.save();
  plot.ctx.font = "600 12px system-ui, sans-serif";
  const placedLabels = labels.map((label) => {
    const width = plot.ctx.measureText(label.text).width + 10;
    const position = getExtent(plot, label.interval).left;
    // Near the right edge, a label ends at its fault.
    const isLeading = position + width > plot.width - axisWidth && position + axisWidth > width;
    const left = isLeading ? position - width : position;
    const freeRow = rowEnds.findIndex((end) => end <= left);
    const row = freeRow < 0 ? rowEnds.length : freeRow;
    rowEnds[row] = left + width;
    return { ...label, position, isLeading, row };
  });
  plot.ctx.restore();
  return { placedLabels, rowCount: rowEnds.length };
}

/** Gives consecutive rounds one label, if they have the same fault and all passed. */
function mergeFaults(visibleFaults) {
  const groups = [];
  for (const fault of visibleFaults) {
    const last = groups.at(-1);
    if (last?.name === fault.name && !last.isFailed && !fault.isFailed)
      last.text = `${last.number}–${fault.number}: ${fault.name}`;
    else groups.push({ ...fault });
  }
  return groups;
}

/** Tries shorter and shorter labels until they fit. The last resort labels only the rounds that did not pass. */
function drawFaultLabels(plot) {
  const visibleFaults = faults
    .filter(({ interval }) => isVisible(plot, interval))
    .map((fault) => ({
      ...fault,
      text: fault.name === "closing restart" ? fault.name : `${fault.number}: ${fault.name}`,
    }));
  const hint = {
    interval: [plot.scales.x.min, plot.scales.x.max],
    text: `${visibleFaults.length} faults; zoom in for their names`,
  };
  const candidates = [
    [visibleFaults, 3],
    [mergeFaults(visibleFaults), maxLabelRows],
    [visibleFaults.map((fault) => (fault.isFailed ? fault : { ...fault, text: `${fault.number}` })), maxLabelRows],
    [[hint, ...visibleFaults.filter(({ isFailed }) => isFailed).slice(0, 3)], maxLabelRows],
  ];
  const [labels] = candidates.find(([candidate, rowLimit]) => layOutLabels(plot, candidate).rowCount <= rowLimit);
  const { placedLabels, rowCount } = layOutLabels(plot, labels);
  labelArea.replaceChildren();
  labelArea.style.height = `${Math.max(1, rowCount) * labelHeight}px`;
  for (const { text, name, position, isLeading, row, isFailed } of placedLabels) {
    const style = { left: `${axisWidth + position}px`, bottom: `${row * labelHeight}px` };
    const className = `${isFailed ? "failed" : ""} ${isLeading ? "leading" : ""}`;
    appendElement(labelArea, className, text, style).title = name ?? "";
  }
}

/** The lanes are HTML elements on top of an empty plot, so that they share its cursor, zoom and time axis. */
function drawLanes(plot) {
  plot.over.querySelector(".lanes")?.remove();
  const laneArea = appendElement(plot.over, "lanes");
  for (const { name, bars } of lanes) {
    const lane = appendElement(laneArea, "lane", "", { height: `${laneHeight}px` });
    appendElement(lane, "name", name);
    for (const [className, label, ...interval] of bars.filter(([, , ...interval]) => isVisible(plot, interval))) {
      const { left, width } = getExtent(plot, interval);
      const hasRoom =
        className === "anomaly"
          ? anomalies.filter((anomaly) => isVisible(plot, anomaly.interval)).length < 8
          : width > label.length * 7 + 6;
      const bar = appendElement(lane, className, "", { left: `${left}px`, width: `${width}px` });
      bar.title = `${label}, ${interval[0]} s to ${interval[1]} s`;
      if (hasRoom) appendElement(bar, left < 90 ? "label" : "label leading", label);
    }
  }
}

function zoomTo(min, max) {
  for (const plot of plots)
    if (plot.scales.x.min !== min || plot.scales.x.max !== max) plot.setScale("x", { min, max });
}

// By default uPlot ignores an event whose target is a bar of a lane.
const bindEvent = (_plot, _target, handler) => (event) => event.button === 0 && handler(event);

function createPlot({ height, yScale, yLabel, lines = [], values = [], drawHooks = [], hasTimeAxis = true }) {
  const timeAxis = { show: hasTimeAxis, size: 28, space: 56, grid: { show: false } };
  const formatTicks = (_, ticks) => ticks.map((tick) => tick?.toLocaleString("en-US", { notation: "compact" }));
  const options = {
    width: container.clientWidth,
    height,
    // The right padding is room for the last label of the time axis.
    padding: [yLabel ? 7 : 0, 28, 7, yLabel ? 0 : axisWidth],
    cursor: {
      sync: { key: "soak" },
      y: false,
      bind: { mousedown: bindEvent, mousemove: bindEvent, dblclick: bindEvent },
    },
    legend: { show: false },
    scales: { x: { time: false }, y: yScale },
    axes: [
      { ...timeAxis, values: (_, ticks) => ticks.map((tick) => `${tick} s`) },
      {
        show: Boolean(yLabel),
        label: yLabel,
        labelSize: 18,
        size: axisWidth - 18,
        values: formatTicks,
        ticks: { show: false },
        grid: { show: !yScale.distr },
      },
    ],
    series: [{}, ...lines],
    hooks: {
      drawClear: [drawFaultBands],
      draw: drawHooks,
      setScale: [({ scales: { x } }, key) => key === "x" && zoomTo(x.min, x.max)],
      setCursor: [showReadout],
    },
  };
  plots.push(new uPlot(options, [times, ...values], container));
}

function showReadout({ cursor: { idx: index } }) {
  const latency = meanLatencies[index] ? `, latency ${meanLatencies[index]} ms (max ${maxLatencies[index]} ms)` : "";
  readout.textContent = index in times ? `${times[index].toFixed(2)} s: ${rates[index]} acked/s${latency}` : "";
}

const labelArea = appendElement(container, "fault-labels");
const readout = appendElement(container, "readout");
const createDots = (color) => ({ stroke: color, paths: () => null, points: { show: true, size: 3, fill: color } });
createPlot({
  height: 140,
  yLabel: "acked / s",
  yScale: { range: (_, __, max) => [0, max * 1.15 || 1] },
  lines: [{ stroke: "#1d4ed8", fill: "#1d4ed833", points: { show: false } }],
  values: [rates],
  drawHooks: [drawAnomalies, drawFaultLabels],
  hasTimeAxis: false,
});
createPlot({
  height: lanes.length * laneHeight + 35,
  yScale: { range: [0, 1] },
  lines: [{ show: false }],
  values: [rates],
  drawHooks: [drawLanes],
});
createPlot({
  height: 100,
  yLabel: "latency, ms",
  yScale: { distr: 3 },
  lines: [createDots("#9aa5b5"), createDots("#0f766e")],
  values: [maxLatencies, meanLatencies],
  hasTimeAxis: false,
});

function zoomToRound(number) {
  const [from, to] = faults.find((fault) => `${fault.number}` === number)?.view ?? [times[0], times.at(-1)];
  const margin = number ? (to - from) * 0.08 : 0;
  zoomTo(Math.max(times[0], from - margin), Math.min(times.at(-1), to + margin));
}

for (const control of document.querySelectorAll("[data-round]"))
  control.addEventListener("click", () => zoomToRound(control.dataset.round));
// A finding opens on its own round. uPlot sets its first scale in a microtask.
queueMicrotask(() => document.querySelector("#timeline button").click());

addEventListener("resize", () => {
  for (const plot of plots) plot.setSize({ width: container.clientWidth, height: plot.height });
});
