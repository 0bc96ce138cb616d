// What the chosen policy does in each state. packing.py and decisions.py describe the data.

const STATE_COLUMN = { title: "State", value: (row) => row.state };

function valueAt(runs, index) {
  let at = 0;
  while (at + 1 < runs.length && runs[at + 1] <= index) at += 2;
  return runs[at];
}

// A choice as the stretches of steps over which one action is taken.
function stretchesOf([, ...runs], { actions, horizon }) {
  const stretches = [];
  for (let at = 0; at < runs.length; at += 2) {
    const [first, last] = [at ? runs[at - 1] : 0, (runs[at + 1] ?? horizon) - 1];
    const steps = runs.length === 1 ? "" : first === last ? `step ${first}` : `steps ${first} to ${last}`;
    if (runs[at] >= 0) stretches.push({ action: runs[at], name: actions[runs[at]], steps });
  }
  return stretches;
}

const lines = (parts) => parts.map((part) => element("div", {}, ...[part].flat()));

function showStates(table, data, policy, countName) {
  const { states, runs, choices, visits, total, partial } = data.decisions;
  const stretches = new Map();
  const rows = states.map((state, s) => {
    const choice = choices[valueAt(runs[s], policy)];
    if (!stretches.has(choice)) stretches.set(choice, stretchesOf(choice, data));
    return { state, reached: choice[0], taken: stretches.get(choice), visits: visits?.[s] };
  });
  const counts = (row) => row.taken.map(({ action }) => row.visits[action]);
  const columns = [
    { ...STATE_COLUMN, cell: (row) => [row.state, row.reached ? "" : small("never reached")] },
    { title: "Action", value: (row) => row.taken.map(({ name }) => name).join(" "),
      cell: (row) => lines(row.taken.map(({ name, steps }) => [name, steps && small(steps)])) },
    ...(visits ? [{ title: countName, numeric: true, value: (row) => least(counts(row)),
      cell: (row) => lines(counts(row).map((n) => (n ? count(n) : element("em", {}, "none")))) }] : []),
  ];
  const ordered = [...rows.filter((row) => row.reached), ...rows.filter((row) => !row.reached && !partial)];
  let limit = "";
  if (partial) {
    limit = "An earlier release stored only the states that a policy reaches first. morl compare with a new --out lists all.";
  } else if (states.length < total) {
    limit = `The page has room for the ${count(states.length)} states nearest the start, of ${count(total)}. morl query --out writes all.`;
  }
  table.show(columns, ordered, "state", "A terminal state has no action, and is not listed.");
  return limit;
}

// A policy with memory is a graph of nodes, numbered breadth first as `morl query` does.
function showNodes(table, { memory, actions }, policy) {
  const queue = [...memory.starts[policy]];
  const numbers = new Map(queue.map((node, i) => [node, i]));
  const rows = [];
  for (const node of queue) {
    const children = memory.children.slice(memory.offsets[node], memory.offsets[node + 1]);
    for (const child of children) if (!numbers.has(child)) numbers.set(child, queue.push(child) - 1);
    const next = children.map((child) => `${memory.states[memory.state[child]]}: node ${numbers.get(child)}`);
    const place = `node ${rows.length}` + (memory.step ? `, step ${memory.step[node]}` : "");
    rows.push({ state: memory.states[memory.state[node]], place, action: actions[memory.action[node]], next });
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

  // `tables` is the policy's number in `data.decisions`, or null if it has memory.
  show(policy, tables) {
    if (policy === this.shown) return;
    this.shown = policy;
    const { root, data, table } = this;
    const listed = tables !== null || data.memory;
    let note = `This policy has memory, and too many nodes for the page. morl query --trade-off ${policy} --out writes it.`;
    if (listed) {
      note = tables === null ? showNodes(table, data, policy) : showStates(table, data, tables, root.dataset.counts);
    }
    root.querySelector(".policy").hidden = !listed;
    root.querySelector("h4").textContent = `What policy ${policy} does`;
    root.querySelector(".limit").textContent = note;
  }
}

// A log's advice, for every state that has rows.
function showAdvice(root, advice) {
  const rows = advice.rows.map(([state, action, changed, rows, margin, reason]) =>
    ({ state, action, changed, rows, margin, mix: reason.replace(/^.*?: /, ""), className: changed ? "changed" : "" }));
  const advised = (row) => (row.changed ? row.action : "keep as logged");
  const limit = advice.total > rows.length ? ` The page has room for ${count(rows.length)} of ${count(advice.total)} states; morl apply covers all.` : "";
  new SearchTable(root).show([
    STATE_COLUMN,
    { title: "Advice", value: advised, cell: (row) => [element("span", {}, advised(row)), small(`logged: ${row.mix}`)] },
    { title: "Rows", numeric: true, value: (row) => row.rows, cell: (row) => count(row.rows) },
    { title: "Margin", numeric: true, value: (row) => (row.changed ? row.margin : null),
      cell: (row) => (row.changed && row.margin !== null ? number(row.margin, 3) : "–") },
  ], rows, "state", "A state that the log never shows gets no advice.");
  root.append(element("p", { className: "note" }, limit));
}
