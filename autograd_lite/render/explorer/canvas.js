// Draws the boxes and edges, and pans and zooms over them.

const canvas = document.getElementById("canvas");
const scene = document.getElementById("scene");
const ruler = document.createElement("canvas").getContext("2d");
const INK = "#1f2933", FAINT = "#52606d", ALERT = "#d55e00", LEAST_READABLE_ZOOM = 0.55;
const DASHES = { solid: "none", dashed: "6 4", dotted: "2 4" };

const drawn = { nodes: new Map(), edges: [] };
const camera = { x: 0, y: 0, zoom: 1 };

function shape(parent, tag, attributes = {}, text = null) {
  const element = parent.appendChild(document.createElementNS(canvas.namespaceURI, tag));
  set(element, attributes);
  if (text !== null) element.textContent = text;
  return element;
}

function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
}

function rowsOf(id) {
  const box = boxes[id];
  const small = (text) => ({ text, size: 11, fill: FAINT, height: 14 });
  const hasNoName = !isFold(id) && entries[id].name === null;
  return [
    ...(box.title ? [{ text: box.title, size: 14, weight: "bold", height: 19 }] : []),
    ...(hasNoName ? [nameOf(id)] : []).map(small),
    ...box.lines.map(small),
    ...box.value.map((text) => ({ text, size: 12, height: 16, role: "value" })),
    ...(box.gradient === null ? [] : [{ text: box.gradient, size: 12, height: 22, role: "gradient" }]),
    ...(box.strip.length ? [{ text: "", size: 0, height: 13, role: "strip" }] : []),
    ...box.notes.map((text) => ({ ...small(text), role: "note" })),
    ...(isFold(id) && box.alarm ? [{ ...small(`${box.alarm} inside`), fill: palette.states[box.alarm].stroke, weight: "bold" }] : []),
  ];
}

function measured(id) {
  const rows = rowsOf(id);
  const widths = rows.map((row) => {
    ruler.font = `${row.weight ?? ""} ${row.size}px Helvetica, Arial, sans-serif`;
    return ruler.measureText(row.text).width + (row.role === "gradient" ? 14 : 0);
  });
  return { id, rows, width: Math.max(84, ...widths) + 16, height: rows.reduce((sum, row) => sum + row.height, 12) };
}

function drawBox(node, onToggle) {
  const { id, width, height } = node, box = boxes[id];
  const group = node.group = shape(scene, "g", {
    class: `box ${box.shape}`, "data-id": id, transform: `translate(${node.x - width / 2} ${node.y - height / 2})`,
  });
  const rx = box.shape === "op" ? 12 : 3;
  shape(group, "rect", { class: "halo", x: -6, y: -6, width: width + 12, height: height + 12, rx: rx + 4 });
  node.outlines = (isFold(id) ? [3, 0] : [0]).map((shift) => shape(group, "rect", { x: shift, y: shift, width, height, rx }));
  node.values = [];
  node.summaries = [];
  let top = 6;
  for (const row of node.rows) {
    if (row.role === "gradient") node.pill = shape(group, "rect", { x: 6, y: top + 2, width: width - 12, height: 18, rx: 8 });
    if (row.role === "strip") {
      const cell = (width - 16) / box.strip.length;
      const strip = shape(group, "g");
      node.summaries.push(strip);
      box.strip.forEach((size, place) => shape(strip, "rect", {
        x: 8 + place * cell, y: top + 2, width: cell, height: 9, fill: lookOf(size).fill,
      }));
    }
    const text = shape(group, "text", {
      x: width / 2, y: top + row.height / 2 + row.size * 0.36, fill: row.fill ?? INK,
      "font-size": row.size, "font-weight": row.weight ?? "normal",
    }, row.text);
    if (row.role === "gradient") node.gradientText = text;
    if (row.role === "note") node.summaries.push(text);
    if (row.role === "value") node.values.push(text);
    top += row.height;
  }
  const toggle = (kind, x, sign, fold, hint) => {
    const button = shape(group, "g", { class: `toggle ${kind}`, transform: `translate(${x} 0)` });
    shape(button, "title", {}, `${hint} ${boxes[fold].title}`);
    shape(button, "circle", { r: 9 });
    shape(button, "text", { y: 5, "font-size": 15 }, sign);
    button.addEventListener("click", (event) => { event.stopPropagation(); onToggle(fold); });
  };
  if (isFold(id)) toggle("open", width, "+", id, "Open");
  if (parents[id] > root) toggle("close", 0, "−", parents[id], "Close");
}

function drawEdge(edge) {
  const [from, to] = [edge.route[0], edge.route.at(-1)];
  let path = `M${from.x + from.width / 2},${from.y}H${from.right}`;
  edge.route.slice(1).forEach((node, place) => {
    const last = edge.route[place], middle = (last.right + node.left) / 2;
    const y = node === to ? node.y + edge.landing : node.y;
    path += `C${middle},${last.y} ${middle - 6},${y} ${node.left - 6},${y}H${node === to ? to.x - to.width / 2 - 6 : node.right}`;
  });
  const group = shape(scene, "g", { class: "edge" });
  edge.line = shape(group, "path", { d: path });
  edge.head = shape(group, "polygon", { points: "0,0 -9,-4.5 -9,4.5", transform: `translate(${to.x - to.width / 2} ${to.y + edge.landing})` });
  const slopes = edge.shares.length <= 2 && !isFold(to.id) ? edge.shares.map((place) => shares[place].slope) : [];
  const label = slopes.some((slope) => slope === null || isArray(slope)) ? "" : slopes.map((slope) => numberText(slope)).join(" + ");
  edge.label = shape(group, "text", { x: to.x - to.width / 2 - 11, y: to.y + edge.landing + (edge.landing > 0 ? 13 : -5) }, label);
}

/** The size of what comes back along an edge. Contributions to one scalar add up. */
function flowAlong(edge) {
  const sums = new Map();
  let arrayNorm = 0;
  for (const { operand, contribution } of edge.shares.map((place) => shares[place])) {
    if (isArray(contribution)) arrayNorm = Math.hypot(arrayNorm, sizeOf(contribution));
    else sums.set(operand, (sums.get(operand) ?? 0) + Number(contribution));
  }
  return edge.shares.length ? [...sums.values()].reduce((norm, sum) => Math.hypot(norm, sum), arrayNorm) : null;
}

function drawGraph({ shown, edges }, onToggle) {
  drawn.nodes = new Map(shown.map((id) => [id, measured(id)]));
  drawn.edges = edges.map((edge) => (
    { ...edge, from: drawn.nodes.get(edge.source), to: drawn.nodes.get(edge.target), size: flowAlong(edge) }));
  layOut([...drawn.nodes.values()], drawn.edges);
  for (const edge of drawn.edges) { // arrows land side by side, in the order in which they come
    const neighbours = [...edge.to.before].sort((a, b) => a.y - b.y);
    const gap = Math.min(14, (edge.to.height - 16) / neighbours.length);
    edge.landing = (neighbours.indexOf(edge.route.at(-2)) - (neighbours.length - 1) / 2) * gap;
  }
  scene.replaceChildren();
  drawn.edges.forEach(drawEdge);
  drawn.nodes.forEach((node) => drawBox(node, onToggle));
}

/** `gradient` is {text, size}, as far as the backward pass has come. */
function paintBox(node, { hasValue, gradient, classes }) {
  const box = boxes[node.id];
  const look = box.gradient === null ? palette.constant : lookOf(gradient.size);
  const alarm = hasValue && box.alarm && palette.states[box.alarm];
  for (const outline of node.outlines) {
    set(outline, {
      fill: box.gradient === null ? look.fill : look.tint,
      stroke: alarm ? alarm.stroke : box.isOutput ? INK : look.stroke,
      "stroke-width": alarm ? 3 : box.isOutput ? 2 : 1,
    });
  }
  for (const text of node.values) text.style.visibility = hasValue ? "" : "hidden";
  for (const each of node.summaries) each.style.visibility = gradient.size === null ? "hidden" : "";
  if (node.pill) {
    set(node.pill, { fill: look.fill });
    set(node.gradientText, { fill: look.text });
    node.gradientText.textContent = gradient.text;
  }
  for (const [name, holds] of Object.entries({ ...classes, waiting: !hasValue })) node.group.classList.toggle(name, holds);
}

function paintEdge(edge, { hasFlowed, isActive }) {
  const look = edge.isConstant ? palette.constant : lookOf(hasFlowed ? edge.size : null);
  const stroke = isActive ? ALERT : look.stroke;
  set(edge.line, { stroke, "stroke-width": isActive ? 4 : look.width * 1.2, "stroke-dasharray": isActive ? "none" : DASHES[look.line] });
  set(edge.head, { fill: stroke });
  edge.label.style.visibility = hasFlowed ? "" : "hidden";
}

function moveCamera(changes) {
  Object.assign(camera, changes);
  set(scene, { transform: `translate(${camera.x} ${camera.y}) scale(${camera.zoom})` });
}

function zoomBy(factor, x = canvas.clientWidth / 2, y = canvas.clientHeight / 2) {
  const zoom = Math.min(Math.max(camera.zoom * factor, 0.02), 4), ratio = zoom / camera.zoom;
  moveCamera({ zoom, x: x - (x - camera.x) * ratio, y: y - (y - camera.y) * ratio });
}

function centreOn(x, y, zoom) {
  moveCamera({ zoom, x: canvas.clientWidth / 2 - x * zoom, y: (canvas.clientHeight - 24) / 2 - y * zoom });
}

function fit(nodes = [...drawn.nodes.values()], largestZoom = 1.4) {
  const span = (centre, length) => nodes.reduce(([low, high], node) => (
    [Math.min(low, node[centre] - node[length] / 2), Math.max(high, node[centre] + node[length] / 2)]), [Infinity, -Infinity]);
  const [[left, right], [top, bottom]] = [span("x", "width"), span("y", "height")];
  const zoom = Math.min((canvas.clientWidth - 40) / (right - left), (canvas.clientHeight - 64) / (bottom - top), largestZoom);
  centreOn((left + right) / 2, (top + bottom) / 2, Math.max(zoom, 0.02));
}

function bringIntoView(node) {
  const [x, y] = [camera.x + node.x * camera.zoom, camera.y + node.y * camera.zoom];
  const [across, down] = [node.width * camera.zoom / 2, node.height * camera.zoom / 2];
  const isInView = x > across && x < canvas.clientWidth - across && y > down && y < canvas.clientHeight - down;
  if (!isInView || camera.zoom < LEAST_READABLE_ZOOM) centreOn(node.x, node.y, Math.max(camera.zoom, 0.8));
}

let drag = null;
canvas.addEventListener("pointerdown", ({ clientX, clientY }) => { drag = { clientX, clientY, ...camera, isPanning: false }; });
canvas.addEventListener("pointermove", (event) => {
  if (!drag || !event.buttons) return;
  const [across, down] = [event.clientX - drag.clientX, event.clientY - drag.clientY];
  drag.isPanning ||= Math.hypot(across, down) > 4;
  if (!drag.isPanning) return;
  canvas.setPointerCapture(event.pointerId);
  moveCamera({ x: drag.x + across, y: drag.y + down });
});
canvas.addEventListener("wheel", (event) => {
  event.preventDefault();
  const { left, top } = canvas.getBoundingClientRect();
  zoomBy(Math.exp(-event.deltaY * (event.deltaMode ? 0.05 : 0.002)), event.clientX - left, event.clientY - top);
}, { passive: false });
