// Places boxes in ranks from left to right, with few crossings.

const RANK_GAP = 70, BOX_GAP = 16, LANE_GAP = 8, MOST_BENDS = 20000, SWEEPS = 8;

/** Gives each node {width, height} an x and a y, and each edge {from, to} the points that it passes through. */
function layOut(nodes, edges) {
  assignRanks(nodes, edges);
  const ranks = [];
  const add = (node) => (ranks[node.rank] ??= []).push(Object.assign(node, { before: [], after: [] }));
  nodes.forEach(add);

  // A long edge gets a lane in each rank that it crosses. The edges from one box share their lanes.
  const bends = edges.reduce((count, edge) => count + edge.to.rank - edge.from.rank - 1, 0);
  const lanes = new Map(nodes.map((node) => [node, []]));
  for (const edge of edges) {
    edge.route = [edge.from];
    for (let rank = edge.from.rank + 1; bends <= MOST_BENDS && rank < edge.to.rank; rank++) {
      const own = lanes.get(edge.from);
      if (!own[rank]) add(own[rank] = { rank, width: 0, height: 0 });
      edge.route.push(own[rank]);
    }
    edge.route.push(edge.to);
    edge.route.slice(1).forEach((node, place) => {
      if (node.before.includes(edge.route[place])) return;
      node.before.push(edge.route[place]);
      edge.route[place].after.push(node);
    });
  }

  ranks.forEach((rank) => stack(rank, rank.map(() => 0)));
  for (let sweep = 0; sweep < 2 * SWEEPS; sweep++) {
    const side = sweep % 2 ? "after" : "before";
    for (const rank of sweep % 2 ? [...ranks].reverse() : ranks) {
      for (const node of rank) node.wish = meanHeight(sweep < SWEEPS ? node[side] : [...node.before, ...node.after]) ?? node.y;
      if (sweep < SWEEPS) rank.sort((a, b) => a.wish - b.wish);
      stack(rank, rank.map((node) => node.wish));
    }
  }

  let left = 0;
  for (const rank of ranks) {
    const width = rank.reduce((widest, node) => Math.max(widest, node.width), 0);
    for (const node of rank) Object.assign(node, { x: left + width / 2, left, right: left + width });
    left += width + RANK_GAP;
  }
}

function assignRanks(nodes, edges) {
  const inputs = new Map(nodes.map((node) => [node, []]));
  for (const edge of edges) inputs.get(edge.to).push(edge.from);
  for (const node of nodes) node.rank = inputs.get(node).reduce((rank, input) => Math.max(rank, input.rank + 1), 0);
  const firstUse = new Map(); // a box with no inputs stands just before that
  for (const { from, to } of edges) {
    if (!inputs.get(from).length) firstUse.set(from, Math.min(firstUse.get(from) ?? Infinity, to.rank));
  }
  firstUse.forEach((rank, node) => { node.rank = rank - 1; });
}

const meanHeight = (nodes) => (nodes.length ? nodes.reduce((sum, node) => sum + node.y, 0) / nodes.length : null);

/** Puts the nodes of a rank as near to their wishes as their order allows, by pooling neighbours that collide. */
function stack(rank, wishes) {
  const offsets = [], pools = [];
  rank.forEach((node, place) => {
    const above = rank[place - 1];
    const gap = above?.height && node.height ? BOX_GAP : LANE_GAP;
    offsets.push(above ? offsets[place - 1] + (above.height + node.height) / 2 + gap : 0);
    const pool = { sum: wishes[place] - offsets[place], count: 1 };
    while (pools.length && pools.at(-1).sum / pools.at(-1).count > pool.sum / pool.count) {
      const last = pools.pop();
      pool.sum += last.sum;
      pool.count += last.count;
    }
    pools.push(pool);
  });
  let place = 0;
  for (const { sum, count } of pools) {
    for (let each = 0; each < count; each++, place++) rank[place].y = sum / count + offsets[place];
  }
}
