// The proven bound on a policy's loss at any weights. bounds.py says why it is sound.

const ROUNDING = 1e-10;
const PENALTY = 1e5;  // The cost of weight that no anchor covers, where no anchor costs more than 1.

// The least Σ amount·loss for which Σ amount·anchor = weights, or null. This is the simplex method.
function cheapestCombination(anchors, losses, weights, spans) {
  const usable = [...anchors.keys()].filter((k) => losses[k] !== null);
  // Unit-free shares keep the arithmetic well conditioned.
  const columns = usable.map((k) => unitFree(anchors[k], spans));
  const costs = usable.map((k) => losses[k] / dot(anchors[k], spans));
  const highest = largest(costs) || 1;
  const rows = unitFree(weights, spans).map((share, i) =>
    ({ basis: null, amount: share, entries: columns.map((column) => column[i]) }));
  const costOf = (basis) => (basis === null ? PENALTY : costs[basis] / highest);
  for (let pivots = 0; pivots < 200; pivots++) {
    const entering = costs.findIndex((_, k) =>
      sum(rows.map((row) => costOf(row.basis) * row.entries[k])) > costOf(k) + 1e-9);
    const limiting = rows.filter((row) => row.entries[entering] > ROUNDING);
    if (!limiting.length) break;
    pivot(rows, bestBy(limiting, (row) => -row.amount / row.entries[entering]), entering);
  }
  if (rows.some(({ basis, amount }) => (basis === null ? amount : -amount) > ROUNDING)) return null;
  const used = rows.filter(({ basis, amount }) => basis !== null && amount > ROUNDING ** 1.5);
  return dot(weights, spans) * sum(used.map(({ basis, amount }) => amount * costs[basis]));
}

function pivot(rows, leaving, entering) {
  const size = leaving.entries[entering];
  Object.assign(leaving, { basis: entering, amount: leaving.amount / size, entries: leaving.entries.map((x) => x / size) });
  for (const row of rows.filter((other) => other !== leaving)) {
    const factor = row.entries[entering];
    row.amount -= factor * leaving.amount;
    row.entries = row.entries.map((x, k) => x - factor * leaving.entries[k]);
  }
}

// The tightest of the certificates' bounds, in words. `weights` sum to 1.
function boundText({ chance, assumes, policies }, tables, weights, spans) {
  const known = policies[tables];
  const bounds = assumes.map((_, c) => (known && cheapestCombination(known.anchors, known.losses[c], weights, spans)) ?? Infinity);
  const best = bounds.indexOf(least(bounds));
  if (bounds[best] === Infinity) return ["The page holds no bound on the loss for these weights. The command below proves one."];
  const atMost = (bound) => `at most ${number(bound, 3, { roundingMode: "ceil" })}`;
  const claim = bounds[best] ? atMost(bounds[best]) : "0, so this policy is optimal";
  const without = best && bounds[0] < Infinity ? ` Without that it is ${atMost(bounds[0])}.` : "";
  return [element("strong", {}, `Certified loss: ${claim}`), `, with probability ${number(chance)}.`,
    assumes[best] && small(`This assumes that ${assumes[best]}.${without}`),
    bounds[best] ? small("The command below may prove a smaller bound.") : ""];
}
