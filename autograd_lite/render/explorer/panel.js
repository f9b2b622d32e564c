// The numbers: of the selected box at the side, and of the current step at the bottom.

function element(tag, className, ...children) {
  const made = Object.assign(document.createElement(tag), { className });
  made.append(...children.filter((child) => child !== null)); // strings go in as text, never as markup
  return made;
}

function button(text, onClick) {
  const made = element("button", "", text);
  made.addEventListener("click", onClick);
  return made;
}

/** Blue below zero and orange above. Returns [red, green, blue]. */
function heatColour(cell, largest) {
  if (!Number.isFinite(cell)) return Number.isNaN(cell) ? [157, 23, 77] : [0, 0, 0];
  const share = largest ? Math.abs(cell) / largest : 0;
  return (cell < 0 ? [67, 147, 205] : [235, 134, 50]).map((channel) => Math.round(255 + (channel - 255) * share));
}

function indexText({ shape, block: [down, across] }, row, column) {
  const index = [column * across];
  let rest = row * down;
  for (const length of shape.slice(0, -1).reverse()) {
    index.unshift(rest % length);
    rest = Math.floor(rest / length);
  }
  return `${down * across > 1 ? "largest near " : ""}[${index.join(", ")}]`;
}

function heatMap(array, width, height) {
  const cells = array.cells ? array.cells.split(" ").map(Number) : [];
  const { columns } = array, rows = cells.length / columns;
  const largest = cells.reduce((most, cell) => (Number.isFinite(cell) ? Math.max(most, Math.abs(cell)) : most), 0);
  const summary = `shape (${array.shape.join(", ")}), norm ${numberText(array.norm, 3)}`;
  const caption = element("span", "faint", summary);
  if (columns * 52 <= width && rows * 18 <= height && array.block[0] * array.block[1] === 1) {
    const table = element("table", "cells");
    cells.forEach((cell, place) => {
      const box = (place % columns ? table.rows[table.rows.length - 1] : table.insertRow()).insertCell();
      box.textContent = numberText(cell);
      box.style.background = `rgb(${heatColour(cell, largest)})`;
      if (!Number.isFinite(cell)) box.style.color = "#fff";
    });
    return [table, caption];
  }
  const picture = Object.assign(element("canvas", "heat"), { width: columns, height: rows });
  const side = Math.min(width / columns, height / rows, 24);
  picture.style.width = `${Math.max(columns * side, Math.min(columns * 8, width))}px`;
  picture.style.height = `${Math.max(rows * side, Math.min(rows * 8, height), 14)}px`;
  if (cells.length) {
    const pixels = Uint8ClampedArray.from(cells.flatMap((cell) => [...heatColour(cell, largest), 255]));
    picture.getContext("2d").putImageData(new ImageData(pixels, columns), 0, 0);
  }
  picture.addEventListener("pointermove", ({ offsetX, offsetY }) => {
    const at = (offset, length, count) => Math.min(Math.max(Math.floor(offset / length * count), 0), count - 1);
    const [row, column] = [at(offsetY, picture.clientHeight, rows), at(offsetX, picture.clientWidth, columns)];
    caption.textContent = `${indexText(array, row, column)} = ${numberText(cells[row * columns + column])}`;
  });
  picture.addEventListener("pointerleave", () => { caption.textContent = summary; });
  return [picture, caption];
}

function card(role, symbols, numbers, [width, height] = [260, 54]) {
  let body = [];
  if (isArray(numbers)) body = heatMap(arrays[numbers[0]], width, height);
  else if (numbers !== null) body = [element("span", "number", numberText(numbers, 6))];
  return element("div", "card", element("span", "faint", role), symbols && element("span", "", symbols), ...body);
}

const sign = (text) => element("span", "sign", text);

function showStep(heading, sentence, ...parts) {
  const line = element("p", "", element("b", "", heading), ` ${sentence}`);
  document.getElementById("step").replaceChildren(line, element("div", "equation", ...parts));
}

function showForward(op, count) {
  const { formula, operands, value } = entries[op];
  const inputs = [...new Set(operands)].filter((operand) => operand !== null);
  const onScalars = [op, ...inputs].every((entry) => !isArray(entries[entry].value));
  const sentence = `${nameOf(op)} = ${written(formula, op)}${onScalars ? ` = ${written(formula, op, true)}` : ""}`;
  const cards = inputs.slice(0, 3).map((input) => card("input", nameOf(input), entries[input].value));
  showStep(`Forward, ${count}.`, sentence, ...cards, sign("→"), card("result", nameOf(op), value));
}

/** What has reached an entry once the share at `place` has been added. */
function arrivedBy(entry, place) {
  const { arrivals, gradient } = entries[entry];
  const arrived = arrivals.filter((each) => each <= place), isWhole = arrived.length === arrivals.length;
  const sum = arrived.reduce((total, each) => total + Number(shares[each].contribution), boxes[entry].isOutput ? 1 : 0);
  return { count: arrived.length, isWhole, gradient: isWhole ? gradient : isArray(gradient) ? null : sum };
}

function showBackward(place, count) {
  const { op, operand, formula, slope, contribution } = shares[place];
  const arrived = arrivedBy(operand, place), all = entries[operand].arrivals.length;
  const local = slope === null
    ? card("local derivative: a linear map, applied as", written(formula, op), null)
    : card("local derivative", `∂${nameOf(op)}/∂${nameOf(operand)} = ${written(formula, op)}`, slope);
  const total = card(arrived.isWhole ? `sum of all ${all} contributions` : `sum of ${arrived.count} of ${all} contributions`,
    gradientName(operand), arrived.gradient);
  showStep(
    `Backward, ${count}.`, `From ${nameOf(op)} = ${written(entries[op].formula, op)} to ${nameOf(operand)}.`,
    card("upstream gradient", gradientName(op), entries[op].gradient), sign("×"), local, sign("="),
    card("contribution", all > 1 ? `to ${nameOf(operand)}` : gradientName(operand), contribution),
    ...(all > 1 ? [sign("→"), total] : []),
  );
}

function showOverview() {
  showStep("Both passes are done.", "Press Next or → to step through them, and Back or ← to go the other way.",
    element("span", "faint", "Drag to pan, and scroll to zoom. Click a box for its numbers. Open a fold with its + or a "
      + "double click, and close it with the − on any box inside. Steps inside a closed fold are skipped."));
}

function showDetails(id, onToggle) {
  const panel = document.getElementById("details");
  panel.hidden = id === null;
  if (id === null) return;
  const box = boxes[id], paragraph = (text) => element("p", "", text);
  const around = foldsAround(id);
  const parts = [element("h2", "", isFold(id) ? box.title : nameOf(id))];
  if (around.length) parts.push(element("p", "faint", `in ${[...new Set(around.map((fold) => boxes[fold].title))].join(" › ")}`));
  if (isFold(id)) {
    const lines = [box.lines.join(" "), ...box.value, box.gradient, box.notes.join(" ")];
    parts.push(...lines.filter(Boolean).map(paragraph), button("Open", () => onToggle(id)));
  } else {
    const { formula, value, gradient } = entries[id], room = [240, 220];
    parts.push(paragraph(formula === undefined ? box.lines[0] ?? box.shape : `= ${written(formula, id)}`));
    parts.push(card("value", value === null ? "not kept: it was overwritten in place" : null, value, room));
    if (box.gradient !== null) parts.push(card("gradient", gradient === null ? "none arrives" : gradientName(id), gradient, room));
  }
  if (around.length) parts.push(button(`Close ${boxes[around.at(-1)].title}`, () => onToggle(around.at(-1))));
  panel.replaceChildren(...parts);
}
