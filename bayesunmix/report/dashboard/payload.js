// Decodes the data that payload.py embeds in the page.

const TYPED_ARRAYS = { uint8: Uint8Array, int8: Int8Array, uint32: Uint32Array, float32: Float32Array };

// A JSON.parse reviver that replaces each array reference by the decoded typed array.
function reviveArray(_key, value) {
  if (value?.array_index === undefined) return value;
  const binary = atob(document.getElementById(`array-${value.array_index}`).textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < binary.length; index++) bytes[index] = binary.charCodeAt(index);
  return new TYPED_ARRAYS[value.dtype](bytes.buffer);
}

const payload = JSON.parse(document.getElementById("payload").textContent, reviveArray);
const { materials, pixels } = payload;
const classCount = materials.length;
const isTable = payload.shape.length === 1;

// Converts a flat pixel index to [row, column]. A table counts as an image with a single row.
function unravelIndex(flatIndex) {
  const columnCount = payload.shape.at(-1);
  return [Math.floor(flatIndex / columnCount), flatIndex % columnCount];
}
