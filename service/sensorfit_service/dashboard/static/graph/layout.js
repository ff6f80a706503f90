// Where to draw each node, so that distance on the page follows distance in hops. The same graph is always drawn the same.

const PIVOTS = 16;
const MOST_REFINED = 300;
const TURNS = 30;

/** Rows of nodes in their order, for a network without links, in a box `aspect` times as wide as it is high. */
export function gridLayout(nodes, aspect) {
  const columns = Math.min(nodes, Math.ceil(Math.sqrt(nodes * aspect)));
  return {
    x: Float64Array.from({ length: nodes }, (_, k) => k % columns),
    y: Float64Array.from({ length: nodes }, (_, k) => Math.floor(k / columns)),
  };
}

/** `links` are pairs of node indices. Parts that are not connected are laid out apart, and packed in rows. */
export function linkLayout(nodes, links, aspect) {
  const neighbours = Array.from({ length: nodes }, () => []);
  for (const [a, b] of links) {
    neighbours[a].push(b);
    neighbours[b].push(a);
  }
  const parts = components(neighbours).map(({ members, local }) => ({ members, ...place(local) }));
  parts.sort((a, b) => b.height - a.height);
  const area = parts.reduce((sum, { width, height }) => sum + (width + 1) * (height + 1), 0);
  const [x, y] = [new Float64Array(nodes), new Float64Array(nodes)];
  let [left, top, bottom] = [0, 0, 0];
  for (const part of parts) {
    if (left && left + part.width > Math.sqrt(area * aspect)) [left, top] = [0, bottom];
    part.members.forEach((node, k) => ([x[node], y[node]] = [left + part.x[k], top + part.y[k]]));
    left += part.width + 1;
    bottom = Math.max(bottom, top + part.height + 1);
  }
  return { x, y };
}

/** Each connected part's members, and its neighbour lists by index into those. */
function components(neighbours) {
  const index = new Int32Array(neighbours.length).fill(-1);
  const parts = [];
  for (let start = 0; start < neighbours.length; start++) {
    if (index[start] >= 0) continue;
    const members = [start];
    index[start] = 0;
    for (const node of members) {
      for (const next of neighbours[node]) if (index[next] < 0) index[next] = members.push(next) - 1;
    }
    parts.push({ members, local: members.map((node) => neighbours[node].map((next) => index[next])) });
  }
  return parts;
}

function hopsFrom(start, neighbours) {
  const hops = new Float64Array(neighbours.length).fill(-1);
  const queue = [start];
  hops[start] = 0;
  for (const node of queue) {
    for (const next of neighbours[node]) {
      if (hops[next] >= 0) continue;
      hops[next] = hops[node] + 1;
      queue.push(next);
    }
  }
  return hops;
}

/** One connected part, from the origin, with about a unit of room for each node. */
function place(neighbours) {
  const nodes = neighbours.length;
  if (nodes <= 2) return { x: [0, 1], y: [0, 0], width: nodes - 1, height: 0 };
  const [x, y] = pivotScaling(neighbours);
  // Nodes with the same neighbours land on one spot; a sunflower's spiral parts them.
  for (let k = 0; k < nodes; k++) {
    const radius = 0.3 * Math.sqrt((k + 1) / nodes);
    x[k] += radius * Math.cos(2.4 * k);
    y[k] += radius * Math.sin(2.4 * k);
  }
  if (nodes <= MOST_REFINED) reduceStress(x, y, neighbours);
  turnToFit(x, y);
  const [width, height] = [x, y].map((axis) => {
    const low = axis.reduce((a, b) => Math.min(a, b));
    axis.forEach((value, k) => (axis[k] = value - low));
    return axis.reduce((a, b) => Math.max(a, b));
  });
  return { x, y, width, height };
}

/** Turns the drawing to where the box around it is smallest, and lies on its long side. */
function turnToFit(x, y) {
  const breadth = (angle) => {
    const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
    let [low, high] = [Infinity, -Infinity];
    for (let k = 0; k < x.length; k++) {
      low = Math.min(low, cos * x[k] + sin * y[k]);
      high = Math.max(high, cos * x[k] + sin * y[k]);
    }
    return high - low;
  };
  const boxes = Array.from({ length: TURNS }, (_, i) => {
    const angle = (i / TURNS) * (Math.PI / 2);
    const [width, height] = [breadth(angle), breadth(angle + Math.PI / 2)];
    return { area: width * height, angle: width < height ? angle + Math.PI / 2 : angle };
  });
  const { angle } = boxes.reduce((a, b) => (b.area < a.area ? b : a));
  const [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  for (let k = 0; k < x.length; k++) [x[k], y[k]] = [cos * x[k] + sin * y[k], cos * y[k] - sin * x[k]];
}

function dot(a, b) {
  let sum = 0;
  for (let k = 0; k < a.length; k++) sum += a[k] * b[k];
  return sum;
}

function addScaled(target, scale, values) {
  for (let k = 0; k < target.length; k++) target[k] += scale * values[k];
}

/** Classical scaling from the hops to a few far-apart pivots, in time linear in the links. */
function pivotScaling(neighbours) {
  const nodes = neighbours.length;
  const nearest = new Float64Array(nodes).fill(Infinity);
  const meanRow = new Float64Array(nodes);
  const pivots = Math.min(PIVOTS, nodes);
  const rows = [];
  for (let pivot = 0; rows.length < pivots;) {
    const row = hopsFrom(pivot, neighbours);
    let mean = 0;
    for (let k = 0; k < nodes; k++) {
      nearest[k] = Math.min(nearest[k], row[k]);
      mean += (row[k] *= row[k]) / nodes;
    }
    for (let k = 0; k < nodes; k++) {
      row[k] -= mean;
      if (nearest[k] > nearest[pivot]) pivot = k;
    }
    addScaled(meanRow, 1 / pivots, row);
    rows.push(row);
  }
  for (const row of rows) addScaled(row, -1, meanRow);

  const gram = rows.map((a) => rows.map((b) => dot(a, b)));
  const found = [];
  return [0, 1].map((axis) => {
    let direction = rows.map((_, i) => Math.sin(1 + i * (axis + 1)));
    for (let step = 0; step < 100; step++) {
      direction = gram.map((row) => dot(row, direction));
      for (const earlier of found) addScaled(direction, -dot(direction, earlier), earlier);
      const length = Math.hypot(...direction) || 1;
      direction = direction.map((value) => value / length);
    }
    found.push(direction);
    const coordinates = new Float64Array(nodes);
    rows.forEach((row, i) => addScaled(coordinates, direction[i], row));
    // The coordinates' norm is about 2 √pivots / √nodes times the squared norm that hops would give them.
    const scale = (nodes / pivots / 4 / (dot(coordinates, coordinates) || 1)) ** 0.25;
    return coordinates.map((value) => scale * value);
  });
}

/** Stress majorization: each node moves to where the others' hops would put it, the near ones counting most. */
function reduceStress(x, y, neighbours) {
  const hops = neighbours.map((_, k) => hopsFrom(k, neighbours));
  for (let sweep = 0; sweep < 40; sweep++) {
    hops.forEach((wanted, k) => {
      let [sumX, sumY, total] = [0, 0, 0];
      for (let j = 0; j < wanted.length; j++) {
        if (j === k) continue;
        const weight = 1 / wanted[j] ** 2;
        const stretch = wanted[j] / (Math.sqrt((x[k] - x[j]) ** 2 + (y[k] - y[j]) ** 2) || 1);
        sumX += weight * (x[j] + stretch * (x[k] - x[j]));
        sumY += weight * (y[j] + stretch * (y[k] - y[j]));
        total += weight;
      }
      [x[k], y[k]] = [sumX / total, sumY / total];
    });
  }
}
