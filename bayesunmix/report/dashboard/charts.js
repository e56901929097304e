// Renders a Chart of charts.py as SVG.

const CHART_MARGINS = { left: 62, right: 12, top: 8 };
const GRID_COLOUR = "#e1e5eb";
const AXIS_COLOUR = "#8b95a5";

// Returns the range of the non-NaN values in `arrays`, padded at each end by the proportion `padding`.
function computeLimits(arrays, padding) {
  let minimum = Infinity;
  let maximum = -Infinity;
  for (const values of arrays) {
    for (const value of values ?? []) {
      if (value < minimum) minimum = value;
      if (value > maximum) maximum = value;
    }
  }
  if (minimum > maximum) return [0, 1];
  if (minimum < maximum) return [minimum - padding * (maximum - minimum), maximum + padding * (maximum - minimum)];
  const halfWidth = maximum === 0 ? 0.5 : Math.abs(maximum) / 10;
  return [minimum - halfWidth, maximum + halfWidth];
}

// Returns the indices of each run of consecutive points with finite coordinates.
function findFiniteRuns(x, y) {
  const runs = [[]];
  for (let index = 0; index < x.length; index++) {
    if (Number.isFinite(x[index]) && Number.isFinite(y[index])) runs.at(-1).push(index);
    else runs.push([]);
  }
  return runs.filter((run) => run.length > 0);
}

// Returns the pixel bounds of the plot area, the data limits, and the functions that convert between them.
function computeChartLayout(chart, width, plotHeight, isSelectable) {
  const { left, top } = CHART_MARGINS;
  const right = width - CHART_MARGINS.right;
  const bottom = top + plotHeight;
  const labelLengths = (chart.x_tick_labels ?? []).map((label) => label.length);
  const bottomMargin = labelLengths.length > 0 ? 22 + 4.6 * Math.max(...labelLengths) : 36;
  const xPadding = isSelectable ? 0.6 / Math.max(chart.x.length - 1, 1) : 0.01;
  const [xMin, xMax] = computeLimits([chart.x], xPadding);
  const [yMin, yMax] = chart.y_limits ?? computeLimits(chart.series.flatMap(({ y, y_lower }) => [y, y_lower]), 0.05);
  return {
    width, height: bottom + bottomMargin, left, right, top, bottom, xMin, xMax, yMin, yMax,
    scaleX: (x) => left + ((x - xMin) / (xMax - xMin)) * (right - left),
    scaleY: (y) => bottom - ((y - yMin) / (yMax - yMin)) * plotHeight,
    invertX: (position) => xMin + ((position - left) / (right - left)) * (xMax - xMin),
  };
}

function createSeriesPath({ kind, colour, y, y_lower: yLower, opacity = 1 }, x, layout) {
  const runs = findFiniteRuns(x, y);
  const spacing = (layout.right - layout.left) / x.length;
  const formatPoint = (index, values) =>
    `${layout.scaleX(x[index]).toFixed(1)},${layout.scaleY(values[index]).toFixed(1)}`;
  const formatPolyline = (run, values) => run.map((index) => formatPoint(index, values)).join("L");
  const formatVerticalLine = (index) => `M${formatPoint(index, y)}L${formatPoint(index, yLower)}`;
  let subpaths;
  let strokeWidth;
  switch (kind) {
    case "line":
      subpaths = runs.map((run) => `M${formatPolyline(run, y)}`);
      strokeWidth = 1.4;
      break;
    case "area":
      subpaths = runs.map((run) => `M${formatPolyline(run, y)}L${formatPolyline(run.toReversed(), yLower)}Z`);
      strokeWidth = 0;
      break;
    case "markers": // zero-length segments with round caps
      subpaths = runs.flat().map((index) => `M${formatPoint(index, y)}h0`);
      strokeWidth = clamp(spacing, 3, 6);
      break;
    case "error_bars":
      subpaths = runs.flat().map(formatVerticalLine);
      strokeWidth = clamp(spacing / 3, 0.6, 2);
      break;
    case "bars":
      subpaths = runs.flat().map(formatVerticalLine);
      strokeWidth = spacing > 6 ? Math.min(0.85 * spacing, 80) : spacing + 0.4;
      break;
  }
  return createSvg("path", {
    d: subpaths.join(""),
    opacity,
    stroke: colour,
    fill: kind === "area" ? colour : "none",
    "stroke-width": strokeWidth,
    "stroke-linecap": kind === "markers" ? "round" : "butt",
    "stroke-linejoin": "round",
  });
}

function createLabel(text, x, y, anchor, rotation = 0) {
  return createSvg("text", { transform: `translate(${x},${y}) rotate(${rotation})`, "text-anchor": anchor }, text);
}

function drawYAxis(plot, chart, { left, right, top, bottom, yMin, yMax, scaleY }) {
  for (const tick of computeTicks(yMin, yMax, 4)) {
    plot.append(
      createSvg("path", { d: `M${left},${scaleY(tick)}H${right}`, stroke: GRID_COLOUR }),
      createLabel(formatNumber(tick, 6), left - 5, scaleY(tick) + 4, "end"),
    );
  }
  plot.append(createLabel(chart.y_label, 11, (top + bottom) / 2 + 6, "middle", -90));
}

function drawXAxis(plot, chart, { width, height, left, right, bottom, xMin, xMax, scaleX }, hasIntegerTicks) {
  const drawTick = (tick) => plot.append(createSvg("path", { d: `M${scaleX(tick)},${bottom}v4`, stroke: AXIS_COLOUR }));
  if (chart.x_tick_labels?.length > 0) {
    chart.x.forEach((tick, index) => {
      drawTick(tick);
      plot.append(createLabel(chart.x_tick_labels[index], scaleX(tick) + 3, bottom + 13, "end", -45));
    });
  } else {
    for (const tick of computeTicks(xMin, xMax, width / 90)) {
      if (hasIntegerTicks && !Number.isInteger(tick)) continue;
      drawTick(tick);
      plot.append(createLabel(formatNumber(tick, 8), scaleX(tick), bottom + 16, "middle"));
    }
  }
  plot.append(
    createSvg("path", { d: `M${left},${bottom}H${right}`, stroke: AXIS_COLOUR }),
    createLabel(chart.x_label, (left + right) / 2, height - 4, "middle"),
  );
}

// Calls `onSelect` with the table row under a click, and marks the selected row with a vertical cursor.
function enableRowSelection(plot, layout, onSelect) {
  const cursor = createSvg("path", { stroke: OBSERVED_COLOUR, "stroke-dasharray": "3 3" });
  plot.append(cursor);
  plot.classList.add("selectable");
  document.addEventListener(PIXEL_SELECTED_EVENT, ({ detail: row }) => {
    cursor.setAttribute("d", `M${layout.scaleX(row)},0V${layout.bottom}`);
  });
  plot.addEventListener("click", (event) => {
    const bounds = plot.getBoundingClientRect();
    const position = ((event.clientX - bounds.left) / bounds.width) * layout.width;
    onSelect(Math.round(layout.invertX(position)));
  });
}

// Appends `chart` to `parent`. If `onSelect` is given, the x values are row indices of a table.
function drawChart(parent, chart, plotHeight, onSelect) {
  const isSelectable = onSelect !== undefined;
  const layout = computeChartLayout(chart, Math.max(parent.clientWidth, 280), plotHeight, isSelectable);
  const viewBox = `0 0 ${layout.width} ${layout.height}`;
  const plot = createSvg("svg", { viewBox, role: "img", "aria-label": chart.y_label });
  drawYAxis(plot, chart, layout);
  drawXAxis(plot, chart, layout, isSelectable);
  plot.append(...chart.series.map((series) => createSeriesPath(series, chart.x, layout)));
  if (isSelectable) enableRowSelection(plot, layout, onSelect);
  const legendEntries = chart.series
    .filter(({ label }) => label)
    .map(({ label, colour, opacity }) => [label, colour, opacity]);
  parent.append(createHtml("figure", {}, plot, createLegend(legendEntries)));
}
