// Ties one problem's weights to its answer, and shows that in the chart and the tables.

const TIE = 1e-11;  // As in everywhere.py.

// The items whose `point` the weights value most. Several differ only by rounding.
function bestFor(weights, items, point) {
  const value = (item) => dot(weights, point(item));
  const size = (item) => dot(weights.map(Math.abs), point(item).map(Math.abs));
  const best = bestBy(items, value);
  const [top, topSize] = [value(best), size(best)];
  return [best, ...items.filter((item) => item !== best && top - value(item) <= TIE * (topSize + size(item)))];
}

// The rows of the front that are best for the weights.
function bestRows({ returns, signs }, weights) {
  return bestFor(weights.map((weight, i) => weight * signs[i]), [...returns.keys()], (row) => returns[row]);
}

// The answer for exactly these weights, or undefined if the page holds none.
function answerFor({ answers, any_weights }, weights) {
  if (!any_weights) return answers.find((answer) => String(answer.weights) === String(weights));
  const shares = normalised(weights);
  const tied = bestFor(shares, answers.filter(({ score }) => score), ({ score }) => score);
  const exact = answers.find((answer) => !answer.score && String(normalised(answer.weights)) === String(shares));
  return { ...(exact ?? tied[0]), weights, rivals: tied.map(({ table }) => table) };
}

// A study's agents were asked about a fixed set of preferences, so its page holds just those.
function studyAnswers(data) {
  const { returns, scored } = data;
  const byText = new Map(scored.preferences.map((exact, index) => {
    const [row] = bestRows(data, exact);
    const weights = exact.map((weight) => Number(weight.toPrecision(4)));
    return [String(weights), { weights, row, returns: returns[row], scored: index }];
  }));
  const answers = [...byText.values()];
  return { answers, asked: [bestBy(answers, ({ weights }) => least(weights) - largest(weights)).weights] };
}

function controlsFor(root, data, changed) {
  if (data.any_weights) return new FreeWeights(root, data, changed);
  if (data.levels) return new NotchedWeights(root, data, data.levels, changed);
  return new ListedWeights(root, data, data.answers.map(({ weights }) => weights), changed);
}

class Explorer {
  // `saved` is an earlier `state`, and `remember` is called when the reader has changed it.
  constructor(root, given, saved, remember) {
    const data = given.answers ? given : { ...given, ...studyAnswers(given) };
    Object.assign(this, { root, data, find: (selector) => root.querySelector(selector) });
    const remembering = (change) => (value) => {
      change.call(this, value);
      remember();
    };
    this.controls = controlsFor(root, data, remembering(this.weigh));
    for (const [i, button] of root.querySelectorAll(".asked button").entries()) {
      button.addEventListener("click", () => remembering(this.set)(data.asked[i]));
    }
    this.adviceView = this.find(".advised") && new AdviceView(root, data);
    // Beside advice, the plan follows the weights: a point may have none that were advised on.
    if (data.returns) this.buildFront(this.adviceView ? () => {} : remembering(this.choose));
    const fits = saved?.weights?.length === data.objectives.length && answerFor(data, saved.weights);
    this.set(fits ? saved.weights : data.asked[0]);
    if (fits && data.returns?.[saved.row]) this.choose(saved.row);
  }

  buildFront(choose) {
    const { data, find } = this;
    this.chart = new Chart(this.root, data, choose);
    this.policyView = data.tables && new PolicyView(find(".decisions"), data);
    const values = (row) => [row, ...data.returns[row], data.increments?.[row]?.[1]];
    this.list = find(".policies") && new PolicyList(find(".policies"), values, choose);
    // From an answer that is not listed, the steps begin at the row nearest to it.
    const step = (by) => clamp((this.answer.row ?? bestRows(data, this.state.weights)[0]) + by, 0, data.returns.length - 1);
    find(".previous")?.addEventListener("click", () => choose(step(-1)));
    find(".next")?.addEventListener("click", () => choose(step(1)));
  }

  set(weights) {
    this.controls.set(weights);
    this.weigh(weights);
  }

  // `weights` is null while the controls show none that can be used. No answer is shown then.
  weigh(weights) {
    this.root.classList.toggle("unanswered", !weights);
    this.root.classList.remove("idle");
    if (!weights) return this.chart?.select({ row: null });
    this.state = { weights };
    this.show(answerFor(this.data, weights));
  }

  // Goes to weights that select this row of the front, or else shows the row without weights.
  choose(row) {
    const { data } = this;
    const typed = data.typed?.[row] ? [data.typed[row].split(",").map(Number)] : [];
    const held = data.answers.filter((answer) => answer.row === row && answer.weights.length).map(({ weights }) => weights);
    const weights = [...typed, ...held].find((some) => answerFor(data, some)?.row === row);
    if (weights) return this.set(weights);
    this.root.classList.remove("unanswered");
    this.root.classList.add("idle");
    this.state = { weights: this.state.weights, row };
    this.show({ row, returns: data.returns[row] });
  }

  show(answer) {
    const { data, find } = this;
    this.answer = answer;
    const option = answer.weights ? `--preference ${answer.weights}` : `--trade-off ${answer.row}`;
    find(".command")?.replaceChildren(`morl query FOLDER ${option}`);
    this.adviceView?.show(answer);
    if (!data.returns) return;
    this.chart.select(answer);
    this.list?.select(answer.row);
    this.policyView?.show(answer);
    find(".chosen").textContent = answer.row === null ? "The best policy" : `Policy ${answer.row}`;
    find(".returns").replaceChildren(element("tbody", {}, ...this.returnRows(answer)));
    find(".remark").textContent = this.remarkOn(answer);
    find(".trust")?.replaceChildren(...trustIn(answer));
    if (data.scored) {
      find(".agents").hidden = !answer.weights;
      if (answer.weights) showAgents(find(".agents"), data, answer.scored);
      fitTable(find(".agents table"));
    }
  }

  remarkOn({ weights, row }) {
    const { data } = this;
    // A measured policy was planned for its own weights, and the agent would play another for these.
    if (data.play_with) return `To play it, give agent.policy the weights ${data.play_with[row].map((weight) => Number(weight.toPrecision(7))).join(", ")}.`;
    if (!weights && data.typed?.[row] === null) return "No weights select this policy.";
    if (!weights) return "The page holds no weights that select this policy.";
    if (row === null) return "It is not among the listed policies.";
    const tied = bestRows(data, weights);
    const others = tied.filter((other) => other !== row);
    if (others.length && tied.includes(row)) {
      return `For these weights it is tied with ${others.length > 1 ? `${others.length} other policies` : `policy ${others[0]}`}.`;
    }
    const [start, ratio] = data.increments?.[row] ?? [];
    return data.ratio_name && start !== undefined ? `Against policy ${start}, the ${data.ratio_name} is ${number(ratio)}.` : "";
  }

  returnRows({ weights, returns, row }) {
    const { objectives, signs, intervals } = this.data;
    const range = (i) => {
      const [low, high] = (intervals?.[row][i] ?? []).map((end) => number(end));
      return low === high ? "" : small(`${low} to ${high}`);
    };
    const rows = objectives.map((name, i) =>
      tableRow([name + (signs[i] < 0 ? " (less is better)" : ""), [number(returns[i]), range(i)]]));
    if (!weights || objectives.length === 1) return rows;
    const value = dot(normalised(weights).map((share, i) => share * signs[i]), returns);
    return [...rows, tableRow([["Value ", small("weights scaled to sum to 1")], number(value)], "utility")];
  }
}

// How far to trust a learned policy. Only a bound that says something is in bold.
function trustIn({ weights, bound, no_bound, estimate }) {
  if (!weights) return [element("p", {}, "See below for what any policy of the list may lose.")];
  const lines = bound ? [element("strong", {}, bound), estimate] : [estimate, small(no_bound)];
  return lines.map((line) => element("p", {}, line));
}
