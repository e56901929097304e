// Renders the ternary plot of the pixel panel on a canvas.

const REMAINDER = -1; // the class index that stands for the sum of all other classes
const CANVAS_WIDTH = 368;
const CANVAS_HEIGHT = 282;
const CANVAS_SCALE = 2; // canvas pixels per CSS pixel
const TRIANGLE_SIDE = 270;
const TRIANGLE_BASELINE = 251;
const TRIANGLE_VERTICES = [[0, 0], [1, 0], [0.5, Math.sqrt(0.75)]].map(([x, y]) => [
  (CANVAS_WIDTH - TRIANGLE_SIDE) / 2 + TRIANGLE_SIDE * x,
  TRIANGLE_BASELINE - TRIANGLE_SIDE * y,
]);
const ZOOM_PADDING = 0.4; // relative to the largest range of any part
const MAX_ZOOMED_SIDE = 0.6; // relative to the full triangle; a larger window is not zoomed
const FULL_WINDOW = { lowerBounds: [0, 0, 0], side: 1 };
const TICK_FONT = "10.5px system-ui, sans-serif";
const MAX_VERTEX_LABEL_LENGTH = 22;

// Converts barycentric coordinates to canvas coordinates.
function projectToCanvas(weights) {
  return [0, 1].map((axis) => sum(weights.map((weight, part) => weight * TRIANGLE_VERTICES[part][axis])));
}

// Returns the subcomposition of three classes, of which the last may be REMAINDER.
function reduceToThreeParts(fractions, classIndices) {
  const remainder = Math.max(1 - fractions[classIndices[0]] - fractions[classIndices[1]], 0);
  const parts = classIndices.map((classIndex) => (classIndex === REMAINDER ? remainder : fractions[classIndex]));
  const total = sum(parts);
  return parts.map((value) => (total > 0 ? value / total : 1 / 3));
}

// Returns the displayed sub-triangle around `points`: the lower bound of each part, and the side length.
function computeZoomWindow(points) {
  const valuesByPart = range(3).map((part) => points.map((point) => point[part]));
  const maxRange = Math.max(...valuesByPart.map((values) => Math.max(...values) - Math.min(...values)));
  const padding = ZOOM_PADDING * maxRange + 1e-4;
  const lowerBounds = valuesByPart.map((values) => Math.max(Math.min(...values) - padding, 0));
  const side = 1 - sum(lowerBounds);
  return side < MAX_ZOOMED_SIDE ? { lowerBounds, side } : FULL_WINDOW;
}

function tracePolygon(context, points) {
  context.beginPath();
  for (const point of points) context.lineTo(...point);
  context.closePath();
}

// Draws the isolines of one part, with their labels along one side of the triangle.
function drawGridLines(context, { lowerBounds, side }, part) {
  function interpolateEdge(otherPart, position) {
    const weights = [0, 0, 0];
    weights[part] = position;
    weights[otherPart] = 1 - position;
    return projectToCanvas(weights);
  }

  const labelledPart = (part + 2) % 3;
  const [centreX, centreY] = projectToCanvas([1 / 3, 1 / 3, 1 / 3]);
  const [midpointX, midpointY] = interpolateEdge(labelledPart, 0.5);
  Object.assign(context, { font: TICK_FONT, fillStyle: "#566173", strokeStyle: "#1c243018" });
  for (const tick of computeTicks(lowerBounds[part], lowerBounds[part] + side, 4.5)) {
    const position = (tick - lowerBounds[part]) / side;
    if (position < 0.06 || position > 0.94) continue;
    const [x, y] = interpolateEdge(labelledPart, position);
    tracePolygon(context, [[x, y], interpolateEdge((part + 1) % 3, position)]);
    context.stroke();
    context.fillText(formatNumber(tick, 5), x + 0.28 * (midpointX - centreX), y + 0.13 * (midpointY - centreY));
  }
}

function drawOutlineAndLabels(context, names) {
  Object.assign(context, { font: "600 12px system-ui, sans-serif", fillStyle: OBSERVED_COLOUR, strokeStyle: "#566173" });
  tracePolygon(context, TRIANGLE_VERTICES);
  context.stroke();
  names.forEach((name, part) => {
    const text = name.length > MAX_VERTEX_LABEL_LENGTH ? `${name.slice(0, MAX_VERTEX_LABEL_LENGTH - 1)}…` : name;
    const halfWidth = context.measureText(text).width / 2;
    const [x, y] = TRIANGLE_VERTICES[part];
    context.fillText(text, clamp(x, halfWidth, CANVAS_WIDTH - halfWidth), y + (part === 2 ? -9 : 23));
  });
}

// Draws a small triangle that locates `zoomWindow` in the full simplex.
function drawZoomInset(context, zoomWindow) {
  function strokeWindow({ lowerBounds, side }) {
    const vertices = range(3).map((part) => projectToCanvas(lowerBounds.with(part, lowerBounds[part] + side)));
    tracePolygon(context, vertices.map(([x, y]) => [x / 4 - 4, y / 4 + 4]));
    context.stroke();
  }

  strokeWindow(FULL_WINDOW);
  Object.assign(context, { font: TICK_FONT, strokeStyle: MODEL_COLOUR, lineWidth: 2 });
  strokeWindow(zoomWindow);
  context.fillText(`enlarged ${formatNumber(1 / zoomWindow.side, 2)}×`, 42, 77);
}

// Fills each canvas pixel of the triangle with the colour that `getColour` returns for its fractions, if any.
function fillRegions(context, { lowerBounds, side }, getColour) {
  const [left, bottom] = TRIANGLE_VERTICES[0];
  const top = TRIANGLE_VERTICES[2][1];
  const pixelSize = 1 / CANVAS_SCALE;
  context.fillStyle = "#fff";
  tracePolygon(context, TRIANGLE_VERTICES);
  context.fill();
  for (let y = top; y < bottom; y += pixelSize) {
    const third = (bottom - y) / (bottom - top);
    const startX = Math.ceil(CANVAS_SCALE * (left + (TRIANGLE_SIDE * third) / 2)) / CANVAS_SCALE;
    const endX = left + TRIANGLE_SIDE * (1 - third / 2);
    for (let x = startX; x <= endX; x += pixelSize) {
      const second = (x - left) / TRIANGLE_SIDE - third / 2;
      const weights = [1 - second - third, second, third];
      const colour = getColour(weights.map((weight, part) => lowerBounds[part] + side * weight));
      if (colour === undefined) continue;
      context.fillStyle = colour;
      context.fillRect(x, Math.round(CANVAS_SCALE * y) / CANVAS_SCALE, pixelSize, pixelSize);
    }
  }
}

function drawMarker(context, { lowerBounds, side }, fractions, radius) {
  const [x, y] = projectToCanvas(fractions.map((value, part) => (value - lowerBounds[part]) / side));
  context.beginPath();
  context.arc(x, y, radius, 0, 2 * Math.PI);
  context.fill();
}

// Appends a ternary plot of `draws` and `mean` to `parent`. `getColour` is as for `fillRegions`.
function drawTernary(parent, { names, draws, mean, shouldZoom, getColour }) {
  const canvas = createHtml("canvas", {
    width: CANVAS_SCALE * CANVAS_WIDTH,
    height: CANVAS_SCALE * CANVAS_HEIGHT,
    role: "img",
    "aria-label": "Ternary plot",
  });
  const context = canvas.getContext("2d");
  const zoomWindow = shouldZoom ? computeZoomWindow([...draws, mean]) : FULL_WINDOW;
  Object.assign(context, { textAlign: "center", textBaseline: "middle" });
  context.scale(CANVAS_SCALE, CANVAS_SCALE);
  fillRegions(context, zoomWindow, getColour);
  for (const part of range(3)) drawGridLines(context, zoomWindow, part);
  drawOutlineAndLabels(context, names);
  if (zoomWindow !== FULL_WINDOW) drawZoomInset(context, zoomWindow);
  context.fillStyle = "#1c243088";
  for (const draw of draws) drawMarker(context, zoomWindow, draw, 1.4);
  Object.assign(context, { fillStyle: MODEL_COLOUR, strokeStyle: "#fff", lineWidth: 1.2 });
  drawMarker(context, zoomWindow, mean, 4);
  context.stroke();
  parent.append(canvas);
}
