"use strict";

const CAP = 1e6;
// The first two `curves` are also the colours of the fixed and the random class.
const LIGHT = {
  page: "#ffffff", ink: "#1c2330", grid: "#e6e9ee", shade: "#eef0f4", faint: "#8a93a3", limit: "#b3261e",
  curves: ["#1f66a8", "#e08a1e", "#2a8a62", "#8b4fa8", "#c2477a", "#4aa3c7", "#7a6a2f", "#3b3f47"],
  heat: ["#ffffff", "#9dc0e2", "#f0a04b", "#7d1510"],
};
const DARK = {
  page: "#12161d", ink: "#e4e8ef", grid: "#2b3340", shade: "#1f2631", faint: "#8a93a3", limit: "#ff8a80",
  curves: ["#6fb1f0", "#f0a94f", "#58c79a", "#c08be0", "#f085b0", "#7fd6e8", "#cdbb70", "#c5cbd6"],
  heat: ["#12161d", "#2f5f8f", "#c9661e", "#ffe9b8"],
};

// Plotly reads a little HTML in titles and legends, so users' text is escaped for it.
const escaped = (text) => text.replace(/&/g, "&amp;").replace(/</g, "&lt;").replace(/>/g, "&gt;");
const formatted = (number) => number.toLocaleString("en", { maximumSignificantDigits: 9 });

function label(place) {
  if (!place) return "No source line can be named here.";
  const where = place.file ? `${place.file}${place.line ? ":" + place.line : ""} in ` : "";
  return `${where}${place.function ?? ""}\n${place.source ?? ""}`.trim();
}

const thresholdOf = (trace) => (trace.threshold[0][1] < CAP ? trace.threshold[0][1] : 0);

// The |t| at the edge of a plot that shows all of a t-trace but its infinite values.
function edgeOf({ trace }) {
  return 1.15 * Math.max(1.2 * thresholdOf(trace), ...trace.t.map(Math.abs).filter((size) => size < CAP));
}

// Each function below returns a figure: Plotly's data and layout, and the text for a point's label.

function tTrace({ trace, metrics, basis }, colours, edge) {
  const threshold = thresholdOf(trace);
  const limits = [1, -1].map((sign) => ({
    x: trace.threshold.map(([sample]) => sample),
    y: trace.threshold.map(([, size]) => sign * Math.min(size, 2 * edge)),
    hoverinfo: "skip", mode: "lines", line: { color: colours.limit, dash: "dash", width: 1 },
  }));
  const shapes = [4.5, -4.5].map((y) => ({
    type: "line", xref: "paper", x0: 0, x1: 1, y0: y, y1: y,
    line: { color: colours.faint, dash: "dot", width: 1 },
  }));
  if (typeof metrics.parted_at === "number") {
    shapes.push({ type: "rect", yref: "paper", y0: 0, y1: 1, x0: metrics.parted_at + 0.5,
                  x1: metrics.samples - 1, fillcolor: colours.shade, line: { width: 0 }, layer: "below" });
  }
  const curve = {
    x: trace.sample,
    y: trace.t.map((t) => Math.max(-edge, Math.min(edge, t))),
    hoverinfo: "none", mode: "lines", line: { color: colours.curves[0], width: 1, simplify: false },
  };
  const describe = ({ pointIndex: i }) => {
    const t = Math.abs(trace.t[i]) < CAP ? trace.t[i] : (trace.t[i] > 0 ? "∞" : "−∞");
    const where = metrics.recording ? "" : `\n${label(trace.places[trace.place[i]])}`;
    return `sample ${trace.sample[i]}, t = ${t}${where}`;
  };
  const note = { xref: "paper", x: 1, y: threshold, xanchor: "left", showarrow: false,
                 text: `±${threshold.toFixed(1)}`, font: { color: colours.limit } };
  return [[curve, ...limits], {
    shapes, annotations: [note], hovermode: "closest", hoverdistance: -1, showlegend: false,
    xaxis: { title: { text: basis === "simulated" ? "simulated sample" : "sample" }, zeroline: false, exponentformat: "none" },
    yaxis: { title: { text: "t" }, range: [-1.02 * edge, 1.02 * edge], zeroline: false },
  }, describe];
}

function times({ histogram, metrics }, colours) {
  const bars = (name, color) => ({
    type: "bar", name: `${name} secret`, y: histogram[name], marker: { color }, opacity: 0.6, hoverinfo: "none",
    x0: histogram.start + (histogram.width - 1) / 2, dx: histogram.width,
  });
  return [[bars("fixed", colours.curves[0]), bars("random", colours.curves[1])], {
    barmode: "overlay", bargap: 0.04, hovermode: "x", legend: { x: 1, xanchor: "right", y: 0.9 },
    xaxis: { title: { text: `time of a call (${escaped(String(metrics.unit))})` }, exponentformat: "none" },
    yaxis: { title: { text: "calls" } },
  }, ({ x, y, data }) => `${data.name}: ${formatted(y)} calls near ${formatted(x)} ${metrics.unit}`];
}

function axes({ x_label, y_label, log_x, log_y }) {
  const axis = (label, log) => ({
    title: { text: escaped(label) }, type: log ? "log" : "linear", zeroline: false, exponentformat: "none",
    minorloglabels: "complete", nticks: log ? 5 : 0, // with more, the labels of 7, 8 and 9 overlap
  });
  return { xaxis: axis(x_label, log_x), yaxis: axis(y_label, log_y) };
}

function curves(chart, colours) {
  const named = new Set();
  let drawn = 0;
  const data = chart.curves.flatMap(({ name, x, y, low, high, limit }) => {
    const color = limit ? colours.limit : colours.curves[drawn++ % colours.curves.length];
    const line = {
      x, y, name: escaped(name), mode: x.length > 1 && (limit || x.length > 24) ? "lines" : "lines+markers",
      marker: { size: 5 }, hoverinfo: "none", customdata: x.map(() => name), showlegend: !named.has(name),
      line: { color, width: limit ? 1 : 1.6, dash: limit ? "dash" : drawn > colours.curves.length ? "dot" : "solid" },
    };
    named.add(name);
    const band = {
      x: [...x, ...[...x].reverse()], y: [...high, ...[...low].reverse()], mode: "none",
      fill: "toself", fillcolor: `${color}2a`, hoverinfo: "skip", showlegend: false,
    };
    return low.length && high.length ? [band, line] : [line];
  });
  const describe = ({ x, y, customdata }) => `${customdata}\n${chart.x_label}: ${formatted(x)}\n${chart.y_label}: ${formatted(y)}`;
  return [data, { ...axes(chart), showlegend: true, hovermode: "closest" }, describe];
}

// Blue up to the threshold, and warm colours past it.
function heatMap(chart, colours) {
  const { x, y, z, label, threshold } = chart.heat;
  const sizes = z.map((row) => row.map(Math.abs));
  const most = sizes.flat().reduce((a, b) => (b < CAP && b > a ? b : a), 1.2 * threshold) || 1;
  const edge = threshold / most;
  return [[{
    type: "heatmap", x, y, z: sizes, zmin: 0, zmax: most,
    colorscale: [0, edge, edge, 1].map((share, i) => [share, colours.heat[i]]),
    colorbar: { title: { text: `${escaped(label)}<br>threshold ${threshold.toFixed(1)}` }, thickness: 12 },
    hoverinfo: "none",
  }], axes(chart), (point) => `${chart.y_label} ${point.y}, ${chart.x_label} ${point.x}\n${label}: ${point.z}`];
}

// `beside` are the stored t-traces with which this one shares its scale, itself among them.
function figureOf(stored, colours, beside) {
  if (stored.chart) return (stored.chart.heat ? heatMap : curves)(stored.chart, colours);
  return stored.trace ? tTrace(stored, colours, Math.max(...beside.map(edgeOf))) : times(stored, colours);
}

