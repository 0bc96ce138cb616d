// The sliders of a report. Names reach the page only through textContent, so they stay text.
"use strict";

const SLIDER_STEPS = 1000;
const FRAME = { left: 58, right: 364, top: 14, bottom: 246 };

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function shape(tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return node;
}

function number(value, digits = 5) {
  const size = Math.abs(value);
  const notation = size > 0 && (size < 1e-5 || size >= 1e12) ? "scientific" : "standard";
  const options = { maximumSignificantDigits: digits, notation };
  return (value + 0).toLocaleString("en-US", options).replace(/^-/, "−");
}

function fillTable(table, header, rows) {
  const line = (cells, tag) =>
    element("tr", {}, ...cells.map((cell, i) => element(i ? tag : "th", {}, ...[cell].flat())));
  table.replaceChildren(element("tbody", {}, ...rows.map((cells) => line(cells, "td"))));
  if (header) table.prepend(element("thead", {}, line(header, "th")));
  return table;
}

function bestIndex(items, score) {
  let best = 0;
  const scores = items.map(score);
  scores.forEach((value, i) => { if (value > scores[best]) best = i; });
  return best;
}

// A range that holds the values, with round ticks.
function scaleOf(values, from, to) {
  let low = values.reduce((a, b) => Math.min(a, b));
  let high = values.reduce((a, b) => Math.max(a, b));
  const flat = high - low <= 1e-9 * Math.abs(high);
  const pad = flat ? Math.abs(high) / 2 || 1 : (high - low) * 0.06;
  [low, high] = [low - pad, high + pad];
  const unit = 10 ** Math.floor(Math.log10((high - low) / 5));
  const step = unit * [1, 2, 5, 10].find((multiple) => (high - low) / (unit * multiple) <= 6);
  const ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) ticks.push(i * step);
  return { ticks, at: (value) => from + ((value - low) / (high - low)) * (to - from) };
}

class Explorer {
  constructor(root, data) {
    this.data = data;
    this.find = (selector) => root.querySelector(selector);
    this.shown = [0, Math.min(1, data.objectives.length - 1)];
    this.sliders = data.objectives.map((name) => this.addSlider(name));
    if (data.objectives.length > 2) ["Across", "Up"].forEach((name, i) => this.addAxis(name, i));
    this.drawFront();
    this.update();
  }

  addSlider(name) {
    const input = element("input", { type: "range", min: 0, max: SLIDER_STEPS, step: 1 });
    input.value = SLIDER_STEPS / 2;
    input.addEventListener("input", () => this.update());
    this.find(".sliders").append(
      element("label", {}, element("span", {}, name), input, element("output")));
    return input;
  }

  addAxis(name, axis) {
    const options = this.data.objectives.map((objective) => element("option", {}, objective));
    const select = element("select", {}, ...options);
    select.selectedIndex = this.shown[axis];
    select.addEventListener("change", () => {
      this.shown[axis] = select.selectedIndex;
      this.drawFront();
      this.update(this.weights);
    });
    this.find(".axes").append(element("label", {}, name, select));
  }

  utility(weights, returns) {
    return returns.reduce((sum, value, i) => sum + weights[i] * this.data.signs[i] * value, 0);
  }

  // The weights are the sliders' shares of their sum, and equal when all are at zero.
  update(positions = this.sliders.map((slider) => slider.valueAsNumber)) {
    const total = positions.reduce((a, b) => a + b);
    const weights = positions.map((value) => (total ? value / total : 1 / positions.length));
    this.weights = weights;
    this.sliders.forEach((slider, i) => { slider.nextSibling.value = weights[i].toFixed(3); });

    const { returns, objectives, signs } = this.data;
    const chosen = bestIndex(returns, (point) => this.utility(weights, point));
    const rows = objectives.map((name, i) =>
      [name + (signs[i] < 0 ? " (less is better)" : ""), number(returns[chosen][i])]);
    rows.push([element("strong", {}, "Utility"), number(this.utility(weights, returns[chosen]))]);
    fillTable(this.find(".returns"), null, rows);
    for (const [name, value] of Object.entries(this.placeOf(returns[chosen]))) {
      this.marker.setAttribute(name, value);
    }
    this.showPolicy(chosen);
    if (this.data.agents.length) this.showAgents(weights);
  }

  choose(policy) {
    const weights = this.data.weights[policy];
    const largest = Math.max(...weights);
    this.sliders.forEach((slider, i) => { slider.value = (weights[i] / largest) * SLIDER_STEPS; });
    this.update(weights);
  }

  showPolicy(chosen) {
    const { policies, states, actions, horizon } = this.data;
    const { rows, more } = policies[chosen];
    this.find(".chosen").textContent = `Policy ${chosen}, in the states that it reaches`;
    const cells = rows.map(([step, state, action]) =>
      [...(horizon ? [String(step)] : []), states[state], actions[action]]);
    const table = fillTable(
      this.find(".policy"), [...(horizon ? ["Step"] : []), "State", "Action"], cells);
    if (more) table.createCaption().textContent = `Only the first ${rows.length} are listed.`;
  }

  // Agents were asked about a fixed set of preferences, so the nearest of those stands in.
  showAgents(weights) {
    const { preferences, optimal, agents, objectives } = this.data;
    const nearest = bestIndex(preferences, (other) =>
      -other.reduce((sum, value, i) => sum + (value - weights[i]) ** 2, 0));
    const rows = agents.map((agent) => {
      const returns = agent.returns[agent.played[nearest]];
      const loss = optimal[nearest] - this.utility(preferences[nearest], returns);
      const rounding = 1e-6 * Math.max(...returns.map(Math.abs));
      const swatch = element("span", { className: "swatch" });
      swatch.style.background = agent.colour;
      const numbers = returns.map((value) => number(value, 4));
      return [[swatch, agent.name], ...numbers, number(loss > rounding ? loss : 0, 3)];
    });
    const scored = preferences[nearest].map((weight) => weight.toFixed(3)).join(", ");
    this.find(".agents").replaceChildren(
      element("h4", {}, `Each agent's mean return at the nearest scored preference, (${scored})`),
      fillTable(element("table"), ["Agent", ...objectives, "Loss"], rows));
  }

  placeOf(point) {
    return { cx: this.x.at(point[this.shown[0]]), cy: this.y.at(point[this.shown[1]]) };
  }

  drawFront() {
    const { returns, objectives } = this.data;
    const { left, right, top, bottom } = FRAME;
    this.x = scaleOf(returns.map((point) => point[this.shown[0]]), left, right);
    this.y = scaleOf(returns.map((point) => point[this.shown[1]]), bottom, top);
    const chart = this.find(".chart");
    const centred = { "text-anchor": "middle" };
    chart.replaceChildren(
      shape("text", { x: (left + right) / 2, y: 281, ...centred }, objectives[this.shown[0]]),
      shape("text", { transform: `translate(13 ${(top + bottom) / 2}) rotate(-90)`, ...centred },
        objectives[this.shown[1]]));
    for (const tick of this.x.ticks) {
      const x = this.x.at(tick);
      chart.append(shape("line", { x1: x, x2: x, y1: top, y2: bottom }),
        shape("text", { x, y: bottom + 15, ...centred }, number(tick)));
    }
    for (const tick of this.y.ticks) {
      const y = this.y.at(tick);
      chart.append(shape("line", { x1: left, x2: right, y1: y, y2: y }),
        shape("text", { x: left - 5, y: y + 4, "text-anchor": "end" }, number(tick)));
    }
    returns.forEach((point, policy) => {
      const dot = shape("circle", { ...this.placeOf(point), r: returns.length > 100 ? 2.5 : 4.5 });
      dot.addEventListener("click", () => this.choose(policy));
      chart.append(dot);
    });
    this.marker = chart.appendChild(shape("circle", { class: "marker", r: 7 }));
  }
}

const explorers = JSON.parse(document.getElementById("explorers").textContent);
document.querySelectorAll(".explorer").forEach((root, i) => new Explorer(root, explorers[i]));
