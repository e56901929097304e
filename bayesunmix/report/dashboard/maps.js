// Renders each MapLayer of layers.py, which payload.py has quantized to one byte per pixel.

const NODATA_BYTE = 255;
const MAX_LEVEL = NODATA_BYTE - 1;
const GRADIENT_SEGMENT_COUNT = 16;

// Formats the value at `position`, from 0 to 1, along the colour scale of `layer`.
function formatScaleValue(layer, position) {
  const [lower, upper] = layer.limits;
  const value = layer.is_logarithmic ? lower * (upper / lower) ** position : lower + (upper - lower) * position;
  const text = formatNumber(value, position === 0.5 ? 3 : 2);
  if (position === 1 && layer.is_clipped) return `≥ ${text}`;
  if (position === 0 && layer.is_logarithmic) return `≤ ${text}`;
  return text;
}

// Returns the elements of the legend or colour bar of `layer`.
function createLayerLegend(layer) {
  if (layer.categories.length > 0) return [createLegend(layer.categories)];
  const colours = range(GRADIENT_SEGMENT_COUNT + 1).map((index) => {
    const offset = 4 * Math.round((index * MAX_LEVEL) / GRADIENT_SEGMENT_COUNT);
    return `rgb(${layer.palette.subarray(offset, offset + 3)})`;
  });
  const tickLabels = [0, 0.5, 1].map((position) => createHtml("span", {}, formatScaleValue(layer, position)));
  return [
    createHtml("div", { class: "colorbar", style: `background: linear-gradient(to right, ${colours})` }),
    createHtml("div", { class: "colorbar-ticks" }, ...tickLabels),
  ];
}

// Returns the [row, column] under a mouse event, for a grid of the given shape that covers `canvas`.
function locateEvent(event, canvas, [rowCount, columnCount]) {
  const bounds = canvas.getBoundingClientRect();
  const row = Math.floor(((event.clientY - bounds.top) / bounds.height) * rowCount);
  const column = Math.floor(((event.clientX - bounds.left) / bounds.width) * columnCount);
  return [clamp(row, 0, rowCount - 1), clamp(column, 0, columnCount - 1)];
}

// `fillImage` writes the RGBA bytes of the map. `formatTooltip` takes the flat index of a displayed pixel.
function drawMap(parent, { title, fillImage, formatTooltip, legend }, onSelect) {
  const [height, width] = payload.displayed_shape;
  const canvas = createHtml("canvas", { width, height, role: "img", "aria-label": title });
  const image = new ImageData(width, height);
  fillImage(image.data);
  canvas.getContext("2d").putImageData(image, 0, 0);
  canvas.addEventListener("click", (event) => onSelect(...locateEvent(event, canvas, payload.shape)));
  canvas.addEventListener("mousemove", (event) => {
    const [row, column] = locateEvent(event, canvas, payload.displayed_shape);
    canvas.title = formatTooltip(row * width + column);
  });
  const frame = createHtml("div", { class: "map-frame" }, canvas, createHtml("div", { class: "marker" }));
  parent.append(createHtml("figure", { class: "map" }, createHtml("figcaption", {}, title), frame, ...legend));
}

function drawLayer(parent, layer, onSelect) {
  const { title, values, categories } = layer;
  const packedColours = new Uint32Array(layer.palette.buffer);

  function fillImage(bytes) {
    new Uint32Array(bytes.buffer).set(Uint32Array.from(values, (level) => packedColours[level]));
  }

  function formatTooltip(index) {
    const level = values[index];
    if (level === NODATA_BYTE) return "no data";
    return categories[level]?.[0] ?? formatScaleValue(layer, level / MAX_LEVEL);
  }

  drawMap(parent, { title, fillImage, formatTooltip, legend: createLayerLegend(layer) }, onSelect);
}

function parseHexColour(colour) {
  return [1, 3, 5].map((offset) => parseInt(colour.slice(offset, offset + 2), 16));
}

// Draws the class colours, weighted by the mean fractions.
function drawComposite(parent, onSelect) {
  const meanLayers = range(classCount).map((classIndex) => payload.layers[`material-${classIndex}`][0]);
  const classColours = materials.map(({ colour }) => parseHexColour(colour));
  const nodataColour = meanLayers[0].palette.subarray(4 * NODATA_BYTE);
  const hasData = (index) => meanLayers[0].values[index] !== NODATA_BYTE;
  const getFraction = (index, classIndex) => meanLayers[classIndex].values[index] / MAX_LEVEL;

  function blendColours(index) {
    const rgba = [0, 0, 0, 255];
    classColours.forEach((rgb, classIndex) => {
      for (let channel = 0; channel < 3; channel++) rgba[channel] += rgb[channel] * getFraction(index, classIndex);
    });
    return rgba;
  }

  function fillImage(bytes) {
    for (let index = 0; index < meanLayers[0].values.length; index++) {
      bytes.set(hasData(index) ? blendColours(index) : nodataColour, 4 * index);
    }
  }

  function formatTooltip(index) {
    if (!hasData(index)) return "no data";
    return materials.map(({ name }, classIndex) => `${name}: ${getFraction(index, classIndex).toFixed(2)}`).join("\n");
  }

  drawMap(parent, { title: "Materials, blended by fraction", fillImage, formatTooltip, legend: [] }, onSelect);
}

// Draws every map. A click calls `onSelect` with the row and the column in the full image.
function drawMaps(onSelect) {
  const { style } = document.body;
  const [rowCount, columnCount] = payload.shape;
  const maxMapsPerRow = payload.aspect_ratio < 0.6 ? 2 : 4;
  style.setProperty("--aspect-ratio", payload.aspect_ratio);
  drawComposite(getElement("composite"), onSelect);
  for (const [id, layers] of Object.entries(payload.layers)) {
    const container = getElement(id);
    container.classList.add("map-grid");
    container.style.setProperty("--column-count", Math.min(layers.length, maxMapsPerRow));
    for (const layer of layers) drawLayer(container, layer, onSelect);
  }
  document.addEventListener(PIXEL_SELECTED_EVENT, ({ detail: flatIndex }) => {
    const [row, column] = unravelIndex(flatIndex);
    style.setProperty("--marker-x", `${(100 * (column + 0.5)) / columnCount}%`);
    style.setProperty("--marker-y", `${(100 * (row + 0.5)) / rowCount}%`);
  });
}
