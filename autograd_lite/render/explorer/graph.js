// The graph, and which of its folds are open.
//
// The data numbers the entries (leaves, constants and ops) in the order of computation, and then the folds, of which
// the first is the whole graph. "Numbers" are a number, a string such as "NaN", [the place of an array], or null.
//   boxes     for each entry and fold, what its box says
//   children  for each fold, what is directly inside it;  opened: the folds that start open
//   entries   [name, value, gradient], and for an op also [formula, operands, constants by position]
//   shares    the backward pass, edge by edge: [op, operand, formula, local derivative, contribution]
//   formulas  text, with {0}, {1}, ... for the operands, {-1} for the result and {g} for its gradient
//   opNames   the op that each formula belongs to

const data = JSON.parse(document.getElementById("data").textContent);
const { palette, arrays, formulas } = data;
const root = data.entries.length;

const boxes = data.boxes.map(([shape, title, lines, value, gradient, size, alarm, isOutput, notes = [], strip = []]) => (
  { shape, title, lines, value, gradient, size, alarm, isOutput, notes, strip }));
const entries = data.entries.map(([name, value, gradient, formula, operands = [], constants]) => (
  { name, value, gradient, formula, operands, constants, arrivals: [] }));
const shares = data.shares.map(([op, operand, formula, slope, contribution]) => (
  { op, operand, formula, slope, contribution }));
shares.forEach((share, place) => entries[share.operand].arrivals.push(place));

const isFold = (id) => id >= root;
const childrenOf = (fold) => data.children[fold - root];
const parents = new Int32Array(boxes.length).fill(-1);
const lastOps = Int32Array.from(boxes, (_, id) => (entries[id]?.operands.length ? id : -1));
for (let fold = boxes.length - 1; fold >= root; fold--) {
  for (const child of childrenOf(fold)) {
    parents[child] = fold;
    lastOps[fold] = Math.max(lastOps[fold], lastOps[child]);
  }
}

const opened = new Set([root, ...data.opened]);
const owners = new Int32Array(root); // the box on show that holds each entry

/** The boxes on show, each after its inputs, and the edges between them. */
function visibleGraph() {
  const shown = [];
  const waiting = [[root, -1]];
  while (waiting.length) {
    let [id, owner] = waiting.pop();
    if (owner < 0 && !opened.has(id)) shown.push(owner = id);
    if (isFold(id)) for (const child of [...childrenOf(id)].reverse()) waiting.push([child, owner]);
    else owners[id] = owner;
  }
  const edges = new Map();
  const edgeOf = (operand, op) => {
    const [source, target] = [owners[operand], owners[op]];
    const key = source * boxes.length + target;
    if (source !== target && !edges.has(key)) edges.set(key, { source, target, shares: [], isConstant: true });
    return edges.get(key);
  };
  entries.forEach(({ operands }, op) => operands.forEach((operand) => {
    const edge = operand !== null && edgeOf(operand, op);
    if (edge && boxes[operand].gradient !== null) edge.isConstant = false;
  }));
  shares.forEach((share, place) => edgeOf(share.operand, share.op)?.shares.push(place));
  return { shown, edges: [...edges.values()] };
}

function foldsAround(id) {
  const folds = [];
  for (let fold = parents[id]; fold > root; fold = parents[fold]) folds.unshift(fold);
  return folds;
}

const isArray = Array.isArray;
const sizeOf = (numbers) => Math.abs(Number(isArray(numbers) ? arrays[numbers[0]].norm : numbers));

function lookOf(size) {
  if (size === null) return palette.states["no grad"];
  size = Number(size);
  if (!(size > 0 && size < Infinity)) return palette.states[size === 0 ? "zero" : size > 0 ? "inf" : "NaN"];
  const share = Math.min(Math.max((Math.log10(size) - palette.low) / (palette.high - palette.low), 0), 1);
  return palette.shades[Math.round(share * (palette.shades.length - 1))];
}

function numberText(number, digits = 4) {
  number = Number(number);
  if (!Number.isFinite(number)) return String(number).replace("Infinity", "inf");
  const rounded = Number(number.toPrecision(digits));
  return rounded && (Math.abs(rounded) < 1e-4 || Math.abs(rounded) >= 1e6) ? rounded.toExponential() : String(rounded);
}

const takenNames = new Set(entries.map((entry) => entry.name));
function nameOf(id) {
  let name = `u${id}`;
  while (takenNames.has(name)) name += "′";
  return entries[id].name ?? name;
}

const outputs = entries.flatMap((_, id) => (boxes[id].isOutput ? [id] : []));
const outputName = outputs.length > 1 ? "total" : isArray(entries[outputs[0]].value) ? `sum(${nameOf(outputs[0])})` : nameOf(outputs[0]);
const gradientName = (id) => `∂${outputName}/∂${nameOf(id)}`;

/** A formula of an op, in names or in numbers. */
function written(formula, op, inNumbers = false) {
  const { operands, constants } = entries[op];
  return formulas[formula].replace(/\{(g|-1|\d+)\}/g, (_, key, at, text) => {
    if (key === "g") return "ᵀ[".includes(text[at + 3] ?? " ") ? `(${gradientName(op)})` : gradientName(op);
    const operand = key === "-1" ? op : operands[key];
    if (operand !== null && !inNumbers) return nameOf(operand);
    const value = operand === null ? constants[key] : entries[operand].value;
    return isArray(value) ? "indices" : Number(value) < 0 ? `(${numberText(value)})` : numberText(value);
  });
}
