// The state of the page, and what each button and key does to it.

const MOST_BOXES = 1500;
const byId = (id) => document.getElementById(id);
const ops = entries.flatMap((entry, id) => (entry.operands.length ? [id] : []));

// A moment is a place in `ops`, or after those a place in `shares`, or the end.
const END = ops.length + shares.length;
const state = { moment: END, selected: null, matches: [], match: -1 };
let moments = []; // those that can be seen with the present folds, and the end
let matchingBoxes = new Set();

function redraw() {
  drawGraph(visibleGraph(), toggle);
  const forward = ops.flatMap((op, moment) => (lastOps[owners[op]] === op ? [moment] : []));
  const backward = shares.flatMap(({ op, operand }, place) => (owners[op] === owners[operand] ? [] : [ops.length + place]));
  moments = [...forward, ...backward, END];
  byId("timeline").max = moments.length - 1;
  markMatches();
}

const shownAs = (id) => foldsAround(id).find((fold) => !opened.has(fold)) ?? id;
const placeOfMoment = () => moments.findIndex((moment) => moment >= state.moment);

function gradientSoFar(id, place) {
  const box = boxes[id], whole = { text: box.gradient, size: box.size }, none = { text: "", size: null };
  if (place >= shares.length) return whole;
  if (place < 0) return none;
  if (isFold(id)) {
    const next = shares[place + 1]?.op ?? -1;
    return next <= lastOps[id] ? whole : drawn.edges.some((edge) => edge.source === id && edge.shares[0] <= place)
      ? { text: "arriving…", size: null } : none;
  }
  const { count, isWhole, gradient } = arrivedBy(id, place);
  if (isWhole) return whole;
  if (!count) return none;
  return gradient === null ? { text: "arriving…", size: null } : { text: `${numberText(gradient)} so far`, size: Math.abs(gradient) };
}

function paint() {
  const place = placeOfMoment(), moment = state.moment = moments[place];
  const op = ops[moment], share = shares[moment - ops.length];
  const active = op === undefined ? share && owners[share.operand] : owners[op];
  drawn.nodes.forEach((node, id) => paintBox(node, {
    hasValue: op === undefined || lastOps[id] <= op,
    gradient: gradientSoFar(id, moment - ops.length),
    classes: { active: id === active, selected: id === state.selected, match: matchingBoxes.has(id) },
  }));
  for (const edge of drawn.edges) {
    paintEdge(edge, {
      hasFlowed: edge.shares[0] <= moment - ops.length,
      isActive: share ? edge.source === active && edge.target === owners[share.op] : edge.target === active,
    });
  }
  const forwardCount = moments.findIndex((each) => each >= ops.length);
  if (op !== undefined) showForward(op, `step ${place + 1} of ${forwardCount}`);
  else if (share) showBackward(moment - ops.length, `step ${place + 1 - forwardCount} of ${moments.length - 1 - forwardCount}`);
  else showOverview();
  byId("timeline").value = place;
  showDetails(state.selected, toggle);
  return active;
}

function goTo(place) {
  state.moment = moments.at(place % moments.length);
  const active = paint();
  if (active !== undefined) bringIntoView(drawn.nodes.get(active));
}

function select(id) {
  state.selected = id;
  paint();
}

function toggle(fold) {
  if (opened.has(fold)) {
    for (const other of opened) if (other === fold || foldsAround(other).includes(fold)) opened.delete(other);
  } else if (drawn.nodes.size + childrenOf(fold).length > MOST_BOXES) {
    return showStep("Too many boxes.", `The page draws up to ${MOST_BOXES}. Close another fold first.`);
  } else {
    opened.add(fold);
  }
  redraw();
  select(null);
  const readable = Math.max(camera.zoom, 1);
  fit();
  if (camera.zoom < LEAST_READABLE_ZOOM) fit((opened.has(fold) ? childrenOf(fold) : [fold]).map((id) => drawn.nodes.get(id)), readable);
}

function search(query) {
  query = query.trim().toLowerCase();
  const textOf = (id) => {
    const { title, lines, alarm, gradient } = boxes[id];
    return (isFold(id) ? [title] : [nameOf(id), title, ...lines, alarm, gradient?.match(/NaN|inf/)?.[0], data.opNames[entries[id].formula]]);
  };
  const rank = (id) => {
    const texts = textOf(id).filter(Boolean).map((text) => text.toLowerCase());
    return texts.includes(query) ? 0 : texts.some((text) => text.includes(query)) ? 1 : 2;
  };
  const ranks = query ? boxes.map((_, id) => rank(id)) : [];
  state.matches = [0, 1].flatMap((wanted) => ranks.flatMap((each, id) => (each === wanted ? [id] : [])));
  state.match = -1;
  byId("matches").textContent = !query ? "" : state.matches.length ? `${state.matches.length} found: press Enter` : "none found";
  markMatches();
  paint();
}

function markMatches() {
  matchingBoxes = new Set(state.matches.map(shownAs));
}

let openedBySearch = [];
function goToMatch(step) {
  const count = state.matches.length;
  if (!count) return;
  state.match = (Math.max(state.match, step > 0 ? -1 : 0) + step + count) % count;
  const id = state.matches[state.match];
  openedBySearch.forEach((fold) => opened.delete(fold));
  openedBySearch = foldsAround(id).filter((fold) => !opened.has(fold));
  openedBySearch.forEach((fold) => opened.add(fold));
  opened.delete(id);
  redraw();
  select(id);
  byId("matches").textContent = `${state.match + 1} of ${count}`;
  centreOn(drawn.nodes.get(id).x, drawn.nodes.get(id).y, Math.max(camera.zoom, 0.9));
}

const commands = {
  restart: [() => goTo(0), "Home"],
  previous: [() => goTo(Math.max(placeOfMoment() - 1, 0)), "ArrowLeft"],
  next: [() => goTo(placeOfMoment() + 1), "ArrowRight"],
  turn: [() => goTo(moments.findIndex((moment) => moment >= ops.length)), "b"],
  finish: [() => goTo(-1), "End"],
  "zoom-out": [() => zoomBy(0.8), "-"],
  "zoom-in": [() => zoomBy(1.25), "+", "="],
  fit: [() => fit(), "f"],
};
const keys = new Map([
  ...Object.values(commands).flatMap(([command, ...names]) => names.map((name) => [name, command])),
  ["/", () => byId("search").focus()],
  ["Escape", () => select(null)],
]);
for (const [id, [command]] of Object.entries(commands)) byId(id).addEventListener("click", command);
document.addEventListener("keydown", (event) => {
  if (event.target === byId("search")) {
    if (event.key === "Enter") goToMatch(event.shiftKey ? -1 : 1);
    if (event.key === "Escape") event.target.blur();
  } else if (keys.has(event.key) && !(event.ctrlKey || event.metaKey || event.altKey)) {
    event.preventDefault();
    keys.get(event.key)();
  }
});
byId("search").addEventListener("input", (event) => search(event.target.value));
byId("timeline").addEventListener("input", (event) => goTo(Number(event.target.value)));

const boxAt = (event) => Number(event.target.closest(".box")?.dataset.id ?? NaN);
canvas.addEventListener("click", (event) => drag?.isPanning || select(boxAt(event) >= 0 ? boxAt(event) : null));
canvas.addEventListener("dblclick", (event) => boxAt(event) > root && !event.target.closest(".toggle") && toggle(boxAt(event)));

byId("legend").append(element("span", "", "gradient size"), ...palette.legend.map(([text, look]) => {
  const swatch = element("span", "", text);
  Object.assign(swatch.style, { background: look.fill, color: look.text });
  return swatch;
}));
redraw();
paint();
// A notebook may give the page its size only later.
new ResizeObserver((_, observer) => { if (canvas.clientWidth) { fit(); observer.disconnect(); } }).observe(canvas);
