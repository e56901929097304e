// The pixel panel. A `pixelIndex` refers to the embedded pixels; `pixels.flat_indices` maps it to the cube.

const MIN_REGION_DRAW_COUNT = 20;
const MAX_BROADBAND_COUNT = 20; // up to this many bands, the observed spectrum is drawn as markers
const HISTOGRAM_BIN_COUNT = 24;
const HDR_STYLES = [{ probability: 0.9, colour: "#b9dcf2" }, { probability: 0.5, colour: "#56b4e9" }];
const VERTEX_NAMES = ["Left", "Right", "Top"];
const embeddedPixelCount = pixels.flat_indices.length;

let selectedPixelIndex;
let selectedClassIndices; // at the triangle's vertices; undefined until a menu is changed

// Returns one row of a flattened array (row, endmember).
function getClassValues(values, rowIndex) {
  return Array.from(values.subarray(rowIndex * classCount, (rowIndex + 1) * classCount));
}

// Returns the indices from 0 to `count` - 1, in descending order of `getScore`. A score of NaN counts as 0.
function sortIndicesByScore(count, getScore) {
  const scores = range(count).map((index) => getScore(index) || 0);
  return range(count).sort((first, second) => scores[second] - scores[first]);
}

function sortClassesByFraction(fractions) {
  return sortIndicesByScore(classCount, (classIndex) => fractions[classIndex]);
}

// Returns the draws (sample, endmember) of a pixel, renormalized after dequantization.
function decodeDraws(pixelIndex) {
  if (pixels.draw_count === 0) return [];
  const minima = getClassValues(pixels.draw_minimum, pixelIndex);
  const ranges = getClassValues(pixels.draw_range, pixelIndex);
  return range(pixels.draw_count).map((drawIndex) => {
    const levels = getClassValues(pixels.draws, drawIndex * embeddedPixelCount + pixelIndex);
    const fractions = levels.map((level, classIndex) => minima[classIndex] + (ranges[classIndex] * level) / 255);
    const total = sum(fractions);
    return fractions.map((fraction) => fraction / total);
  });
}

// Returns the `fitted` and the `observed` spectrum of a pixel. A filled gap has no observed spectrum.
function decodeSpectra(pixelIndex) {
  const bandCount = pixels.spectrum_chart.x.length;
  const fractions = getClassValues(pixels.abundance_mean, pixelIndex);
  const mixture = range(bandCount).map(
    (band) => sum(fractions.map((fraction, classIndex) => fraction * pixels.endmembers[classIndex * bandCount + band])),
  );
  const brightness = pixels.brightness[pixelIndex];
  if (Number.isNaN(brightness)) return { fitted: mixture };
  const fitted = mixture.map((value) => brightness * value);
  const step = pixels.residual_step[pixelIndex];
  const observed = fitted.map((value, band) => value + step * pixels.residual[pixelIndex * bandCount + band]);
  return { fitted, observed };
}

function renderSpectrum(pixelIndex) {
  const { fitted, observed } = decodeSpectra(pixelIndex);
  const series = [];
  if (observed) {
    const kind = observed.length > MAX_BROADBAND_COUNT ? "line" : "markers";
    series.push({ kind, colour: OBSERVED_COLOUR, y: observed, label: "observed" });
  }
  series.push({ kind: "line", colour: MODEL_COLOUR, y: fitted, label: observed ? "fit" : "predicted" });
  const container = getElement("pixel-spectrum");
  container.replaceChildren();
  drawChart(container, { ...pixels.spectrum_chart, series }, 125);
}

// Draws a histogram of the first of two fractions.
function drawHistogram(parent, draws) {
  const fractions = draws.map((draw) => draw[0]);
  const [minimum, maximum] = computeLimits([fractions], 0.02);
  const binWidth = (maximum - minimum) / HISTOGRAM_BIN_COUNT;
  const counts = new Array(HISTOGRAM_BIN_COUNT).fill(0);
  for (const fraction of fractions) counts[Math.floor((fraction - minimum) / binWidth)] += 1;
  const chart = {
    x: range(HISTOGRAM_BIN_COUNT).map((bin) => minimum + (bin + 0.5) * binWidth),
    x_label: `Fraction of ${materials[0].name}`,
    y_label: "Draws",
    y_limits: [0, 1.05 * Math.max(...counts)],
    series: [{ kind: "bars", colour: materials[0].colour, y: counts, y_lower: counts.map(() => 0) }],
  };
  drawChart(parent, chart, 140);
}

// Returns the colouring, legend entries and caption for the highest-density regions of ternary `draws`.
function buildHdrView(draws) {
  const { evaluateDensity, computeLevel, computeArea } = estimateDensity(draws);
  const regions = HDR_STYLES.map(({ probability, colour }) => ({ level: computeLevel(probability), colour }));
  const areaPercent = formatNumber(Math.max(100 * computeArea(0.9), 0.01), 2);

  function getColour(fractions) {
    const density = evaluateDensity(fractions);
    return regions.findLast(({ level }) => density >= level)?.colour;
  }

  return {
    getColour,
    legendEntries: HDR_STYLES.map(({ probability, colour }) => [`${100 * probability}% HDR`, colour]),
    caption: `From ${draws.length} draws. The 90% highest-density region covers ${areaPercent}% of the triangle.`,
  };
}

// The counterpart of `buildHdrView` for too few draws: the region inside the marginal intervals.
// The intervals come from all draws, kept or not, but do not apply to a subcomposition.
function buildIntervalView(pixelIndex, classIndices, isSubcomposition) {
  const caption = `The result keeps ${pixels.draw_count} draws, and a highest-density region needs `
    + `${MIN_REGION_DRAW_COUNT}: increase keep_draws.`;
  if (isSubcomposition) return { getColour: () => undefined, legendEntries: [], caption };
  const lower = getClassValues(pixels.abundance_lower, pixelIndex);
  const upper = getClassValues(pixels.abundance_upper, pixelIndex);
  const { colour } = HDR_STYLES[0];

  function getColour(fractions) {
    const isInside = classIndices.every((classIndex, part) =>
      classIndex === REMAINDER || (fractions[part] >= lower[classIndex] && fractions[part] <= upper[classIndex]));
    return isInside ? colour : undefined;
  }

  return { getColour, legendEntries: [["within the 90% intervals", colour]], caption };
}

// Returns the classes at the vertices: the user's choice, or by default the two largest and the remainder.
function getVertexClasses(meanFractions) {
  if (selectedClassIndices) return selectedClassIndices;
  if (classCount === 3) return [0, 1, 2];
  return [...sortClassesByFraction(meanFractions).slice(0, 2), REMAINDER];
}

const getVertexLabel = (classIndex) => (classIndex === REMAINDER ? "the rest" : materials[classIndex].name);

function renderRegion(pixelIndex) {
  const container = getElement("pixel-region");
  const draws = decodeDraws(pixelIndex);
  container.replaceChildren();
  if (classCount === 2) {
    if (draws.length > 0) drawHistogram(container, draws);
    return;
  }
  const meanFractions = getClassValues(pixels.abundance_mean, pixelIndex);
  const classIndices = getVertexClasses(meanFractions);
  getElement("pixel-vertices").childNodes.forEach((menu, vertex) => {
    menu.value = classIndices[vertex];
  });
  const ternaryDraws = draws.map((draw) => reduceToThreeParts(draw, classIndices));
  const isSubcomposition = classCount > 3 && classIndices[2] !== REMAINDER;
  const hasHdr = draws.length >= MIN_REGION_DRAW_COUNT;
  const view = hasHdr ? buildHdrView(ternaryDraws) : buildIntervalView(pixelIndex, classIndices, isSubcomposition);
  drawTernary(container, {
    names: classIndices.map(getVertexLabel),
    draws: ternaryDraws,
    mean: reduceToThreeParts(meanFractions, classIndices),
    shouldZoom: hasHdr,
    getColour: view.getColour,
  });
  const caption = isSubcomposition ? `Proportions of these three alone. ${view.caption}` : view.caption;
  getElement("pixel-legend").replaceChildren(createLegend([...view.legendEntries, ["mean", MODEL_COLOUR]]), caption);
}

function renderFractionTable(pixelIndex) {
  const mean = getClassValues(pixels.abundance_mean, pixelIndex);
  const lower = getClassValues(pixels.abundance_lower, pixelIndex);
  const upper = getClassValues(pixels.abundance_upper, pixelIndex);
  const createRow = (cellTag, cells) => createHtml("tr", {}, ...cells.map((cell) => createHtml(cellTag, {}, cell)));
  const rows = sortClassesByFraction(mean).map((classIndex) => createRow("td", [
    createLegendEntry(materials[classIndex].name, materials[classIndex].colour),
    mean[classIndex].toFixed(3),
    `${lower[classIndex].toFixed(3)} – ${upper[classIndex].toFixed(3)}`,
  ]));
  getElement("pixel-fractions").replaceChildren(createRow("th", ["Material", "Mean", "90% interval"]), ...rows);
}

function formatPixelTitle(pixelIndex) {
  const flatIndex = pixels.flat_indices[pixelIndex];
  if (isTable) {
    const sampleName = payload.sample_names[pixelIndex];
    return sampleName === undefined ? `Row ${flatIndex}` : `Sample ${sampleName}`;
  }
  const [row, column] = unravelIndex(flatIndex);
  return `Row ${row}, column ${column}`;
}

function formatResidual(pixelIndex) {
  const rmse = pixels.residual_rmse[pixelIndex];
  if (!Number.isFinite(rmse)) return "No data: filled from its neighbours.";
  const score = pixels.outlier_score ? `, ${pixels.outlier_score[pixelIndex].toFixed(1)} × expected` : "";
  return `RMS residual ${formatNumber(rmse, 2)}${score}.`;
}

function renderStatistics(pixelIndex, isNearestMatch) {
  const items = [];
  if (isNearestMatch) items.push("The nearest pixel that is embedded in the page.");
  if (pixels.outlier?.[pixelIndex] === 1) items.push(createHtml("span", { class: "failed" }, "Outlier."));
  items.push(formatResidual(pixelIndex));
  if (pixels.trace_ratio) items.push(`Trace ratio ${formatNumber(pixels.trace_ratio[pixelIndex])}.`);
  getElement("pixel-statistics").replaceChildren(...items.flatMap((item) => [item, " "]));
}

// `isNearestMatch` means that the clicked pixel is not embedded, and this one is shown instead.
function selectPixel(pixelIndex, isNearestMatch = false) {
  selectedPixelIndex = pixelIndex;
  getElement("pixel-title").textContent = formatPixelTitle(pixelIndex);
  renderStatistics(pixelIndex, isNearestMatch);
  renderSpectrum(pixelIndex);
  renderRegion(pixelIndex);
  renderFractionTable(pixelIndex);
  document.dispatchEvent(new CustomEvent(PIXEL_SELECTED_EVENT, { detail: pixels.flat_indices[pixelIndex] }));
}

function selectNearestPixel(targetRow, targetColumn) {
  const distances = Float64Array.from(pixels.flat_indices, (flatIndex) => {
    const [row, column] = unravelIndex(flatIndex);
    return Math.hypot(row - targetRow, column - targetColumn);
  });
  const minDistance = distances.reduce((first, second) => Math.min(first, second));
  selectPixel(distances.indexOf(minDistance), minDistance > 0 && !isTable);
}

// Reads the menus after a change at `changedVertex`. Another vertex with the same class gets an unused one.
function applyVertexSelection(menus, changedVertex) {
  const classIndices = menus.map((menu) => Number(menu.value));
  const unusedIndex = range(classCount).find((classIndex) => !classIndices.includes(classIndex));
  selectedClassIndices = classIndices.map((classIndex, vertex) =>
    vertex !== changedVertex && classIndex === classIndices[changedVertex] ? unusedIndex : classIndex);
  renderRegion(selectedPixelIndex);
}

function addVertexMenus() {
  const menus = VERTEX_NAMES.map((vertexName, vertex) => {
    const classIndices = vertex === 2 ? [...range(classCount), REMAINDER] : range(classCount);
    const options = classIndices.map((value) => createHtml("option", { value }, getVertexLabel(value)));
    return createHtml("select", { "aria-label": `${vertexName} vertex` }, ...options);
  });
  menus.forEach((menu, vertex) => menu.addEventListener("change", () => applyVertexSelection(menus, vertex)));
  getElement("pixel-vertices").append(...menus);
}
