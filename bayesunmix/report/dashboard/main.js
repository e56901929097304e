// Draws the page and selects the initial pixel.

const WORST_PIXEL_COUNT = 20;

function drawRowCharts() {
  for (const [id, charts] of Object.entries(payload.row_charts)) {
    for (const chart of charts) drawChart(getElement(id), chart, 165, (tableRow) => selectNearestPixel(0, tableRow));
  }
}

// Makes the button cycle through the pixels with the largest residuals.
function enableWorstFitButton() {
  const scores = pixels.outlier_score ?? pixels.residual_rmse;
  const worstIndices = sortIndicesByScore(embeddedPixelCount, (index) => scores[index]).slice(0, WORST_PIXEL_COUNT);
  getElement("next-worst").addEventListener("click", () => {
    const nextRank = (worstIndices.indexOf(selectedPixelIndex) + 1) % worstIndices.length;
    selectPixel(worstIndices[nextRank]);
  });
}

// Returns the index of a pixel that is strongly mixed and has a small residual.
function findInitialPixel() {
  function computeScore(pixelIndex) {
    const impurity = 1 - Math.max(...getClassValues(pixels.abundance_mean, pixelIndex));
    return impurity / Math.max(pixels.outlier_score?.[pixelIndex] ?? 1, 0.8) ** 2;
  }

  return sortIndicesByScore(embeddedPixelCount, computeScore)[0];
}

if (isTable) drawRowCharts();
else drawMaps(selectNearestPixel);
for (const [id, chart] of Object.entries(payload.charts)) drawChart(getElement(id), chart, id === "spectra" ? 280 : 190);
if (classCount > 3) addVertexMenus();
enableWorstFitButton();
selectPixel(findInitialPixel());
