// The controls for a preference. `FreeWeights` takes any weights, and the others offer a fixed set.
// Each has `set(weights)`, and calls `changed(weights)`, or `changed(null)` while it shows none.

const SLIDER_STEPS = 1000;
const DECIMAL_MARK = (1.5).toLocaleString()[1];

const normalised = (weights) => {
  const total = sum(weights.map(Math.abs));
  return weights.map((weight) => weight / total);
};

// A weight as people type it, with a point or a comma. Where the mark could also separate
// thousands, the reader is asked: "40,000" may be forty, or forty thousand.
function readWeight(typed) {
  const text = typed.trim();
  if (!text) return { problem: "Type a number." };
  if (/^[-−]/.test(text)) return { problem: "A weight is 0 or more, also for an objective of which less is better." };
  const weight = Number(text.replace(",", "."));
  if (!/^(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?$/i.test(text) || !(weight < 1e100)) {
    return { problem: "Type a number such as 0.5 or 40000, with no separator of thousands." };
  }
  const [, whole, mark, rest] = text.match(/^([1-9]\d{0,2})([.,])(\d{3})$/) ?? [];
  if (mark === "," || (mark === "." && DECIMAL_MARK === ",")) {
    return { problem: `${text} can be read in two ways. Type ${whole}${rest}, or ${text}0 for the decimal.` };
  }
  return { weight };
}

// The reverse, which `readWeight` never finds ambiguous.
const writeWeight = (weight) => (readWeight(String(weight)).problem ? `${weight}0` : String(weight));

// How far the front's returns spread in each objective. One that does not vary counts as the widest.
function spansOf({ returns, objectives }) {
  const spans = objectives.map((_, i) => {
    const values = returns.map((point) => point[i]);
    const span = largest(values) - least(values);
    return span > 1e-9 * Math.abs(values[0]) ? span : 0;
  });
  return spans.map((span) => span || largest(spans) || 1);
}

const slider = (name, max) => element("input", { type: "range", min: 0, max, ariaLabel: name, autocomplete: "off" });
const menu = (name) => element("select", { ariaLabel: name, autocomplete: "off" });
const ticks = (...texts) => texts.map((text) => element("span", {}, text));

function weightRow(name, field, ...below) {
  return element("div", { className: "weight" }, element("span", {}, name), field, ...below);
}

// The weights are exactly the numbers in the boxes. A slider only writes a number into its box.
// All sliders share one logarithmic scale, whose left end is 0.
class FreeWeights {
  constructor(root, data, changed) {
    Object.assign(this, { changed, names: data.objectives, problem: root.querySelector(".problem") });
    const spans = spansOf(data);
    // Enough for any objective to outweigh the others, whatever its units.
    this.fewestDecades = 1 + Math.round(Math.log10(largest(spans) / least(spans)));
    this.rows = data.objectives.map((name) => {
      const row = {
        box: element("input", { type: "text", inputMode: "decimal", ariaLabel: `Weight of ${name}`, autocomplete: "off" }),
        slider: slider(name, SLIDER_STEPS),
        scale: element("div", { className: "ticks", ariaHidden: "true" }),
      };
      row.box.addEventListener("input", () => this.read());
      row.slider.addEventListener("input", () => this.slide(row));
      row.slider.addEventListener("keydown", (event) => this.pressKey(event, row));
      root.querySelector(".weights").append(weightRow(name, row.box, row.slider, row.scale));
      return row;
    });
  }

  set(weights) {
    this.rows.forEach(({ box }, i) => { box.value = writeWeight(weights[i]); });
    this.show(this.check());
  }

  read(moving) {
    const weights = this.check();
    this.show(weights, moving);
    this.changed(weights);
  }

  // The weights in the boxes; or null, with the reason on screen.
  check() {
    const read = this.rows.map(({ box }) => readWeight(box.value));
    this.rows.forEach(({ box }, i) => {
      box.ariaInvalid = String("problem" in read[i]);
      box.style.width = `${Math.max(8, box.value.length + 3)}ch`;
    });
    const wrong = read.findIndex(({ problem }) => problem);
    const weights = read.map(({ weight }) => weight);
    if (wrong >= 0) this.problem.textContent = `${this.names[wrong]}: ${read[wrong].problem}`;
    else this.problem.textContent = sum(weights) ? "" : "At least one weight must be above 0.";
    return this.problem.textContent ? null : weights;
  }

  // While a slider is `moving`, the scale and the thumbs stay where they are.
  show(weights, moving) {
    if (!weights) return;
    this.rows.forEach(({ slider }, i) => { slider.ariaValueText = `weight ${weights[i]}`; });
    if (moving) return;
    const exponents = weights.filter((weight) => weight > 0).map(Math.log10);
    const reach = (middle) => largest(exponents.map((exponent) => Math.abs(exponent - middle)));
    if (!(reach(this.middle) < 0.95 * this.decades)) {
      this.middle = Math.round((least(exponents) + largest(exponents)) / 2);
      this.decades = Math.max(this.fewestDecades, Math.ceil(reach(this.middle) / 0.9));
    }
    this.rows.forEach(({ slider, scale }, i) => {
      slider.value = weights[i] && (SLIDER_STEPS / 2) * (1 + (Math.log10(weights[i]) - this.middle) / this.decades);
      scale.replaceChildren(...ticks(...[0, SLIDER_STEPS / 2, SLIDER_STEPS].map((at) => String(this.weightAt(at)))));
    });
  }

  weightAt(position) {
    const exponent = this.middle + this.decades * ((2 * position) / SLIDER_STEPS - 1);
    return position && Number((10 ** exponent).toPrecision(3));
  }

  slide({ box, slider }) {
    box.value = writeWeight(this.weightAt(slider.valueAsNumber));
    this.read(true);
  }

  // An arrow key moves a hundredth of the way, and with Shift a thousandth.
  pressKey(event, row) {
    const direction = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
    if (!direction || event.shiftKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    row.slider.valueAsNumber += (direction * SLIDER_STEPS) / 100;
    this.slide(row);
  }
}

// A menu of whole preferences. Those of two objectives have an order, and so also a slider.
class ListedWeights {
  constructor(root, { objectives }, preferences, changed) {
    const share = (weights) => normalised(weights)[1];
    this.preferences = objectives.length === 2 ? [...preferences].sort((a, b) => share(a) - share(b)) : preferences;
    this.menu = menu("Weights");
    this.menu.append(...this.preferences.map((weights) => element("option", { value: weights }, weights.join(" : "))));
    this.slider = slider("Weights", preferences.length - 1);
    const choose = (index) => {
      this.set(this.preferences[index]);
      changed(this.preferences[index]);
    };
    this.menu.addEventListener("change", () => choose(this.menu.selectedIndex));
    this.slider.addEventListener("input", () => choose(this.slider.valueAsNumber));
    const row = weightRow(objectives.join(" : "), this.menu);
    if (objectives.length === 2 && preferences.length > 1) {
      const ends = ticks(...objectives.map((name) => `${name} counts more`));
      row.append(this.slider, element("div", { className: "ticks ends", ariaHidden: "true" }, ...ends));
    }
    root.querySelector(".weights").append(row);
  }

  set(weights) {
    this.menu.value = weights;
    this.slider.value = this.menu.selectedIndex;
    this.slider.ariaValueText = weights.join(" to ");
  }
}

// A slider and a menu for each objective, with a notch at each of its `levels`. The page holds
// every combination. It also holds some weights between the notches, which only `set` can show.
class NotchedWeights {
  constructor(root, { objectives }, levels, changed) {
    Object.assign(this, { levels, changed, problem: root.querySelector(".problem") });
    this.rows = objectives.map((name, i) => {
      const row = { slider: slider(name, levels[i].length - 1), menu: menu(`Weight of ${name}`) };
      row.slider.addEventListener("input", () => this.move(i, levels[i][row.slider.valueAsNumber]));
      row.menu.addEventListener("change", () => this.move(i, Number(row.menu.value)));
      const scale = element("div", { className: "ticks", ariaHidden: "true" }, ...ticks(...levels[i].map(String)));
      root.querySelector(".weights").append(weightRow(name, row.menu, row.slider, scale));
      return row;
    });
  }

  set(weights) {
    this.weights = weights;
    this.problem.textContent = "";
    this.rows.forEach(({ slider, menu }, i) => {
      const offered = [...new Set([...this.levels[i], weights[i]])].sort((a, b) => a - b);
      menu.replaceChildren(...offered.map((weight) => element("option", {}, String(weight))));
      menu.value = weights[i];
      slider.value = this.levels[i].indexOf(this.nearestLevel(i));
      slider.ariaValueText = `weight ${weights[i]}`;
    });
  }

  nearestLevel(i) {
    return bestBy(this.levels[i], (level) => -Math.abs(level - this.weights[i]));
  }

  // The other weights go to their nearest notches.
  move(moved, weight) {
    const weights = this.levels.map((_, i) => (i === moved ? weight : this.nearestLevel(i)));
    this.set(weights);
    if (!sum(weights)) this.problem.textContent = "At least one weight must be above 0.";
    this.changed(sum(weights) ? weights : null);
  }
}
