// Ties the weights, the chart and the tables of one problem together.

class Explorer {
  // `saved` is an earlier `state`, and `remember` is called when the reader has changed it.
  constructor(root, data, saved, remember) {
    Object.assign(this, { data, remember, spans: spansOf(data) });
    this.find = (selector) => root.querySelector(selector);
    const choose = (policy) => {
      this.choose(policy);
      remember();
    };
    this.controls = new WeightControls(root, data, (weights) => this.weigh(weights));
    this.chart = new Chart(root, data, choose);
    this.policyView = data.decisions && new PolicyView(this.find(".decisions"), data);
    this.find(".sliders").addEventListener("input", remember);
    this.find(".previous").addEventListener("click", () => choose(Math.max(this.state.policy - 1, 0)));
    this.find(".next").addEventListener("click", () => choose(Math.min(this.state.policy + 1, data.returns.length - 1)));
    const rows = (this.rows = [...root.querySelectorAll("tr[data-policy]")]);
    rows.forEach((row, policy) => row.addEventListener("click", () => choose(policy)));
    this.markRow = rows.length ? arrowKeyGroup(rows.map((row) => row.querySelector("button")), choose) : () => {};
    this.restore(saved?.weights.length === data.objectives.length ? saved : null);
  }

  restore(saved) {
    const weights = saved?.weights ?? this.data.first ?? this.data.objectives.map(() => 1);
    this.controls.set(weights);
    this.weigh(weights);
    if (saved && this.data.typed[saved.policy] === null) this.choose(saved.policy);
  }

  weigh(weights) {
    const { policy, tied } = bestPolicy(this.data, normalised(weights));
    this.show(policy, weights, tied);
  }

  choose(policy) {
    const weights = this.data.typed[policy]?.split(",").map(Number);
    if (weights) this.controls.set(weights);
    this.show(policy, weights, [policy]);
  }

  // `weights` is undefined for a policy that no weights select.
  show(policy, weights, tied) {
    const { data, find } = this;
    const shares = weights && normalised(weights);
    const tables = data.table_of ? data.table_of[policy] : policy;
    this.state = { policy, weights: this.controls.weights };
    this.chart.select(policy);
    this.markRow(policy);
    if (this.rows.length) revealRow(this.rows[policy]);
    this.policyView?.show(policy, tables);
    find(".chosen").textContent = `Policy ${policy}`;
    find(".sliders").classList.toggle("idle", !weights);
    find(".remark").textContent = weights ? this.remarkOn(policy, tied) : "No weights select this policy, so those above do not apply.";
    find(".returns").replaceChildren(element("tbody", {}, ...this.returnRows(policy, shares)));
    find(".bound").replaceChildren(...(data.bounds && shares ? boundText(data.bounds, tables, shares, this.spans) : []));
    const option = weights ? `--preference ${sum(weights) ? weights : shares}` : `--trade-off ${policy}`;
    find(".command")?.replaceChildren(`morl query FOLDER ${option}`);
    if (data.scored) showAgents(find(".agents"), data, normalised(this.controls.weights), this.spans);
  }

  remarkOn(policy, tied) {
    const others = tied.filter((other) => other !== policy);
    if (others.length) {
      return `These weights tie it with ${others.length > 1 ? `${others.length} other policies` : `policy ${others[0]}`}.`;
    }
    const step = this.data.increments?.steps[policy];
    return step ? `Against policy ${step.start}, the ${this.data.increments.name} is ${number(step.ratio)}.` : "";
  }

  returnRows(policy, shares) {
    const { returns, objectives, signs } = this.data;
    const played = this.data.played?.[policy];
    const cell = (of) => [number(of(returns[policy])), played ? small(`played: ${number(of(played))}`) : ""];
    const rows = objectives.map((name, i) =>
      tableRow([name + (signs[i] < 0 ? " (less is better)" : ""), cell((point) => point[i])]));
    if (!shares) return rows;
    const signed = shares.map((share, i) => share * signs[i]);
    return [...rows, tableRow([["Utility ", small("weights scaled to sum to 1")], cell((point) => dot(signed, point))], "utility")];
  }
}
