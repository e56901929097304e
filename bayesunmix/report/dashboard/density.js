// A port of SimplexDensity and `hdr` from the diagnostics package, for three parts. A test checks that they agree.

const CELLS_PER_BANDWIDTH = 5;
const GRID_MARGIN_CELLS = 3 * CELLS_PER_BANDWIDTH;
const KERNEL_RADIUS_CELLS = 4 * CELLS_PER_BANDWIDTH + 1;
const MIN_KERNEL_ASPECT_RATIO = 0.03;
const MIN_KERNEL_MASS = 0.02 * CELLS_PER_BANDWIDTH ** 2; // in cells
const KERNEL_WEIGHTS = range(KERNEL_RADIUS_CELLS + 1).map(
  (offset) => Math.exp(-((offset / CELLS_PER_BANDWIDTH) ** 2) / 2),
);

// Returns the kernel's major and minor axes by Scott's rule, as changes in the first two fractions.
function computeKernelAxes(draws) {
  const mean = [0, 1].map((part) => sum(draws.map((draw) => draw[part])) / draws.length);
  const computeCovariance = (first, second) =>
    sum(draws.map((draw) => (draw[first] - mean[first]) * (draw[second] - mean[second]))) / (draws.length - 1);
  const firstVariance = computeCovariance(0, 0);
  const secondVariance = computeCovariance(1, 1);
  const covariance = computeCovariance(0, 1);
  const majorAngle = Math.atan2(2 * covariance, firstVariance - secondVariance) / 2;
  const halfEigenvalueGap = Math.hypot((firstVariance - secondVariance) / 2, covariance);
  const majorVariance = (firstVariance + secondVariance) / 2 + halfEigenvalueGap;
  const minVariance = MIN_KERNEL_ASPECT_RATIO ** 2 * majorVariance + 1e-12;

  function buildAxis(variance, angle) {
    const length = draws.length ** (-1 / 6) * Math.sqrt(Math.max(variance, minVariance));
    return [length * Math.cos(angle), length * Math.sin(angle)];
  }

  return [
    buildAxis(majorVariance, majorAngle),
    buildAxis(majorVariance - 2 * halfEigenvalueGap, majorAngle + Math.PI / 2),
  ];
}

function convolveRowsAndTranspose(rows) {
  return range(rows[0].length).map((column) => rows.map((row) => {
    const lastIndex = Math.min(column + KERNEL_RADIUS_CELLS, row.length - 1);
    let total = 0;
    for (let index = Math.max(column - KERNEL_RADIUS_CELLS, 0); index <= lastIndex; index++) {
      total += KERNEL_WEIGHTS[Math.abs(index - column)] * row[index];
    }
    return total;
  }));
}

const convolveWithKernel = (cells) => convolveRowsAndTranspose(convolveRowsAndTranspose(cells));

// Interpolates `cells` bilinearly at continuous grid coordinates. Returns 0 outside the grid.
function interpolateGrid(cells, [y, x]) {
  const row = Math.floor(y);
  const column = Math.floor(x);
  if (row < 0 || column < 0 || row >= cells.length - 1 || column >= cells[0].length - 1) return 0;
  const interpolateRow = (values) => values[column] + (x - column) * (values[column + 1] - values[column]);
  const firstValue = interpolateRow(cells[row]);
  return firstValue + (y - row) * (interpolateRow(cells[row + 1]) - firstValue);
}

// Returns a grid that covers `draws` and is regular in the coordinates of their kernel.
function buildDensityGrid(draws) {
  const [major, minor] = computeKernelAxes(draws).map((axis) => axis.map((value) => value / CELLS_PER_BANDWIDTH));
  const determinant = major[0] * minor[1] - major[1] * minor[0];
  const whitenFractions = ([first, second]) => [
    (first * minor[1] - second * minor[0]) / determinant,
    (second * major[0] - first * major[1]) / determinant,
  ];
  const valuesByAxis = [0, 1].map((axis) => draws.map((draw) => whitenFractions(draw)[axis]));
  const origin = valuesByAxis.map((values) => Math.min(...values) - GRID_MARGIN_CELLS);
  const [rowCount, columnCount] = valuesByAxis.map(
    (values, axis) => Math.floor(Math.max(...values) - origin[axis]) + GRID_MARGIN_CELLS + 2,
  );
  const gradientNorms = [
    Math.hypot(major[0], minor[0]),
    Math.hypot(major[1], minor[1]),
    Math.hypot(major[0] + major[1], minor[0] + minor[1]),
  ];
  const mapCells = (computeValue) =>
    range(rowCount).map((row) => range(columnCount).map((column) => computeValue(row, column)));
  const interiorProportions = mapCells((row, column) => {
    const [first, second] = [0, 1].map((part) => (row + origin[0]) * major[part] + (column + origin[1]) * minor[part]);
    const boundaryDistances = [first, second, 1 - first - second].map((value, part) => value / gradientNorms[part]);
    return clamp(Math.min(...boundaryDistances) + 0.5, 0, 1);
  });
  return {
    mapCells,
    interiorProportions,
    cellArea: 2 * Math.abs(determinant), // as a proportion of the simplex
    toGridCoordinates: (fractions) => whitenFractions(fractions).map((value, axis) => value - origin[axis]),
  };
}

// Returns the kernel of a draw at the draw itself, interpolated between its cell and the adjacent ones.
function computeKernelAtDraw(coordinates) {
  const [rowFactor, columnFactor] = coordinates.map(
    (coordinate) => 1 - Math.abs(coordinate - Math.round(coordinate)) * (1 - KERNEL_WEIGHTS[1]),
  );
  return rowFactor * columnFactor;
}

// Returns functions for the density at any fractions, and for the level and area of the HDR of a probability.
function estimateDensity(draws) {
  const { mapCells, interiorProportions, cellArea, toGridCoordinates } = buildDensityGrid(draws);
  const drawCount = draws.length;
  const drawCoordinates = draws.map(toGridCoordinates);
  const counts = mapCells(() => 0);
  for (const [row, column] of drawCoordinates) counts[Math.round(row)][Math.round(column)] += 1;
  const kernelMasses = convolveWithKernel(interiorProportions);
  const smoothedCounts = convolveWithKernel(counts);
  const drawWeights = mapCells(
    (row, column) => 1 / (Math.max(kernelMasses[row][column], MIN_KERNEL_MASS) * cellArea * drawCount),
  );
  const densities = mapCells((row, column) => smoothedCounts[row][column] * drawWeights[row][column]);
  const leaveOneOutDensities = drawCoordinates.map((coordinates) => {
    const selfContribution = computeKernelAtDraw(coordinates) * interpolateGrid(drawWeights, coordinates);
    return (drawCount / (drawCount - 1)) * (interpolateGrid(densities, coordinates) - selfContribution);
  });
  leaveOneOutDensities.sort((first, second) => first - second);

  function computeLevel(probability) {
    const rank = clamp((1 - probability) * (drawCount + 1) - 1, 0, drawCount - 2);
    const lowerRank = Math.floor(rank);
    const [lower, upper] = leaveOneOutDensities.slice(lowerRank, lowerRank + 2);
    return Math.max(lower + (rank - lowerRank) * (upper - lower), 1e-12) * (1 - 1e-9);
  }

  function computeArea(probability) {
    const level = computeLevel(probability);
    const proportions = mapCells((row, column) => (densities[row][column] >= level ? interiorProportions[row][column] : 0));
    return cellArea * sum(proportions.map(sum));
  }

  const evaluateDensity = (fractions) => interpolateGrid(densities, toGridCoordinates(fractions));
  return { evaluateDensity, computeLevel, computeArea };
}
