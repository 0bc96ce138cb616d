// What a policy does in each state, and a log's advice for each. runs/result.py describes the data.

const STATE_COLUMN = { title: "State", value: (row) => row.state };

function valueAt(runs, index) {
  let at = 0;
  while (at + 1 < runs.length && runs[at + 1] <= index) at += 2;
  return runs[at];
}

// The stretches of steps over which one action is taken. `last` is null for the one that ends them.
function stretchesOf([, ...runs], options) {
  const stretches = [];
  for (let at = 0; at < runs.length; at += 2) {
    const [action, ...tied] = options[runs[at]];
    stretches.push({ action, tied, first: at ? runs[at - 1] : 0, last: at + 1 < runs.length ? runs[at + 1] - 1 : null });
  }
  return stretches;
}

function stepsText({ first, last }) {
  if (last === null) return first ? `from step ${first}` : "";
  return first === last ? `step ${first}` : `steps ${first} to ${last}`;
}

const lines = (parts) => parts.map((part) => element("div", {}, ...[part].flat()));

// Each `show…` fills a SearchTable, and returns a note to go below it.
// `rivals` are the tables of other policies that are just as good for these weights.
function showStates(table, { tables, actions }, policy, rivals, countName) {
  const { states, runs, choices, options, visits, total } = tables;
  const rows = states.map((state, s) => {
    const [choice, ...others] = [policy, ...rivals].map((number) => choices[valueAt(runs[s], number)]);
    const taken = withTies(stretchesOf(choice, options), others.flatMap((other) => stretchesOf(other, options)));
    return { state, reached: choice[0], taken, visits: visits?.[s] };
  });
  const line = (stretch) => [
    element("span", {}, actions[stretch.action]),
    ...(stepsText(stretch) ? [element("small", { className: "steps" }, stepsText(stretch))] : []),
    ...(stretch.tied.length ? [element("small", { className: "tied" }, `tied with ${stretch.tied.map((a) => actions[a]).join(", ")}`)] : []),
  ];
  const fewest = (row) => least(row.taken.map(({ action }) => row.visits[action]));
  const columns = [
    { ...STATE_COLUMN, cell: (row) => [element("span", {}, row.state), " ", row.reached ? "" : small("never reached")] },
    { title: "Action", value: (row) => row.taken.map(({ action }) => actions[action]).join(" "),
      cell: (row) => lines(row.taken.map(line)) },
    ...(visits ? [{ title: countName, numeric: true, value: fewest,
      cell: (row) => (fewest(row) ? count(fewest(row)) : element("em", {}, "0")) }] : []),
  ];
  const ordered = [...rows.filter((row) => row.reached), ...rows.filter((row) => !row.reached)];
  table.show(columns, ordered, "state", "A state in which an episode ends has no action, and is not listed.");
  if (states.length === total) return "";
  return `The page has room for the ${count(states.length)} states nearest the start, of ${count(total)}. morl query --out writes all.`;
}

// The stretches, cut wherever the actions that `others` tie with them change.
function withTies(stretches, others) {
  if (!others.length) return stretches;
  const starts = [...new Set([...stretches, ...others].map(({ first }) => first))].sort((a, b) => a - b);
  const cut = [];
  for (const first of starts) {
    const [own, ...rest] = [...stretches, ...others].filter((one) => one.first <= first && first <= (one.last ?? first));
    const all = new Set([own, ...rest].flatMap(({ action, tied }) => [action, ...tied]));
    const tied = [...all].filter((action) => action !== own.action).sort((a, b) => a - b);
    const before = cut.at(-1);
    if (before?.action === own.action && String(before.tied) === String(tied)) continue;
    if (before) before.last = first - 1;
    cut.push({ action: own.action, tied, first, last: null });
  }
  return cut;
}

// A policy with memory is a graph of nodes, numbered breadth first as `morl query` does.
function showNodes(table, { nodes, actions }, policy) {
  const queue = [...nodes.starts[policy]];
  const numbers = new Map(queue.map((node, i) => [node, i]));
  const rows = [];
  for (const node of queue) {
    const children = nodes.children.slice(nodes.offsets[node], nodes.offsets[node + 1]);
    for (const child of children) if (!numbers.has(child)) numbers.set(child, queue.push(child) - 1);
    const next = children.map((child) => `${nodes.states[nodes.state[child]]}: node ${numbers.get(child)}`);
    const place = `node ${rows.length}` + (nodes.step ? `, step ${nodes.step[node]}` : "");
    rows.push({ state: nodes.states[nodes.state[node]], place, action: actions[nodes.action[node]], next });
  }
  table.show([
    { ...STATE_COLUMN, cell: (row) => [row.state, small(row.place)] },
    { title: "Action", value: (row) => row.action },
    { title: "Next", value: (row) => row.next.join(" "), cell: (row) => lines(row.next.length ? row.next : ["end"]) },
  ], rows, "node", "Only the states that this policy reaches are listed.");
  return "This policy has memory. Start at the first node for your state, and follow Next.";
}

class PolicyView {
  constructor(root, data) {
    Object.assign(this, { root, data, shown: null });
    this.table = new SearchTable(root.querySelector(".policy"));
  }

  // An answer with no `weights` is a row of the front, as `morl query --trade-off` gives it.
  show({ weights, row, table, rivals = [] }) {
    const { root, data } = this;
    const key = JSON.stringify([!weights && row, table, rivals]);
    if (key === this.shown) return;
    this.shown = key;
    const number = weights ? table : data.row_tables[row];
    let note = "The page has no room for this policy's actions. The command prints them.";
    if (number !== undefined) {
      note = showStates(this.table, data, number, rivals, root.dataset.counts);
      if (!weights) note = `This policy was planned from the start. Where it never comes, its action may not be the best. ${note}`;
    } else if (data.nodes) {
      note = showNodes(this.table, data, row);
    }
    root.querySelector(".policy").hidden = number === undefined && !data.nodes;
    root.querySelector(".limit").textContent = note;
  }
}

// The page has a section of advice for each answer, and one table for all.
class AdviceView {
  constructor(root, data) {
    Object.assign(this, { root, data });
    this.table = new SearchTable(root.querySelector(".advised"));
  }

  show(answer) {
    const index = this.data.answers.indexOf(answer);
    for (const part of this.root.querySelectorAll("[data-answer]")) part.hidden = Number(part.dataset.answer) !== index;
    this.root.querySelector(".advised").hidden = !answer.decisions?.length;
    const share = ([action, part]) => `${action} ${number(100 * part, part > 0.99 ? 4 : 2)}%`;
    const rows = (answer.decisions ?? []).map(([state, action, changed, rows, margin, mix]) =>
      ({ state, action, changed, rows, margin, mix: mix.map(share).join(", ") }));
    // As in `morl apply`, only a confirmed change is advice.
    const isAdvised = (row) => row.changed && answer.confirmed;
    const advice = (row) => (isAdvised(row) ? element("span", { className: "action" }, row.action) : "as before");
    const trial = (row) => (row.changed && !answer.confirmed ? element("em", {}, ` to test: ${row.action}`) : "");
    const margin = (row) => (row.changed ? row.margin : null);
    const marginColumn = { title: "Margin", numeric: true, value: margin,
      cell: (row) => (margin(row) === null ? "–" : number(row.margin, 3)) };
    this.table.show([
      STATE_COLUMN,
      { title: "Advice", value: (row) => (row.changed ? row.action : "as before"),
        cell: (row) => [advice(row), trial(row), small(`so far: ${row.mix}`)] },
      { title: "Rows", numeric: true, value: (row) => row.rows, cell: (row) => count(row.rows) },
      ...(rows.some((row) => margin(row) !== null) ? [marginColumn] : []),
    ], rows, "state", "A state that the log never shows gets no advice.");
    const limit = `The page has room for ${count(rows.length)} of ${count(answer.n_decisions ?? 0)} states. morl apply covers all.`;
    this.root.querySelector(".advised + .note").textContent = rows.length < answer.n_decisions ? limit : "";
  }
}
