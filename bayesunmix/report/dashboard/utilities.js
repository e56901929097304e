// Numeric and DOM utilities. Names enter the page only as text nodes, never as markup.

const OBSERVED_COLOUR = "#1c2430";
const MODEL_COLOUR = "#d55e00";
const PIXEL_SELECTED_EVENT = "pixelselected"; // its `detail` is the flat index of the pixel

const range = (count) => Array.from({ length: count }, (_, index) => index);
const sum = (values) => values.reduce((total, value) => total + value, 0);
const clamp = (value, minimum, maximum) => Math.min(Math.max(value, minimum), maximum);
const formatNumber = (value, significantDigits = 3) => String(Number(value.toPrecision(significantDigits)));
const getElement = (id) => document.getElementById(id);

// Returns about `targetCount` ticks between the limits, at multiples of 1, 2 or 5 times a power of 10.
function computeTicks(minimum, maximum, targetCount) {
  const targetStep = (maximum - minimum) / targetCount;
  const magnitude = 10 ** Math.floor(Math.log10(targetStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= 0.8 * targetStep);
  const firstMultiple = Math.ceil(minimum / step - 1e-9);
  const lastMultiple = Math.floor(maximum / step + 1e-9);
  return range(lastMultiple - firstMultiple + 1).map((index) => (firstMultiple + index) * step);
}

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function createHtml(tag, attributes, ...children) {
  return populateElement(document.createElement(tag), attributes, children);
}

function createSvg(tag, attributes, ...children) {
  return populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function createLegendEntry(label, colour, opacity = 1) {
  const swatch = createHtml("span", { class: "swatch", style: `background: ${colour}; opacity: ${opacity}` });
  return createHtml("span", {}, swatch, label);
}

// Each of `entries` is [label, colour] or [label, colour, opacity].
function createLegend(entries) {
  return createHtml("div", { class: "legend" }, ...entries.map((entry) => createLegendEntry(...entry)));
}
