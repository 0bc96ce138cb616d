// A preference: its boxes and sliders, and the policy that it selects.

const SLIDER_STEPS = 1000;
const TIE = 1e-12;  // As in problem.py.

const normalised = (weights) => {
  const total = sum(weights);
  return weights.map((weight) => (total ? weight / total : 1 / weights.length));
};

// How far the front's returns spread in each objective. One that does not vary counts as the widest.
function spansOf({ returns, objectives }) {
  const spans = objectives.map((_, i) => {
    const values = returns.map((point) => point[i]);
    const span = largest(values) - least(values);
    return span > 1e-9 * Math.abs(values[0]) ? span : 0;
  });
  return spans.map((span) => span || largest(spans) || 1);
}

// Weights as shares that do not depend on the objectives' units.
const unitFree = (weights, spans) => normalised(weights.map((weight, i) => weight * spans[i]));

const nearestBy = (items, weightsOf, weights, spans) => {
  const target = unitFree(weights, spans);
  return bestBy(items, (item) => -sum(unitFree(weightsOf(item), spans).map((share, i) => (share - target[i]) ** 2)));
};

// The best policy and those tied with it. At a tie it is the planner's choice, which the page was told.
function bestPolicy(data, weights) {
  const signed = weights.map((weight, i) => weight * data.signs[i]);
  const supported = [...data.returns.keys()].filter((policy) => data.typed[policy]);
  const value = (policy) => dot(signed, data.returns[policy]);
  const best = bestBy(supported, value);
  const size = (policy) => dot(weights, data.returns[policy].map(Math.abs));
  const tied = supported.filter((policy) => value(best) - value(policy) <= TIE * (size(best) + size(policy)));
  if (tied.length === 1) return { policy: best, tied };
  const spans = spansOf(data);
  const known = (data.ties ?? []).filter((tie) => String(tie.tied) === String(tied));
  if (known.length) return { policy: nearestBy(known, (tie) => tie.weights, weights, spans).chosen, tied };
  const tieWeights = data.tie_weights ?? data.signs.map((sign, i) => sign / spans[i]);
  return { policy: bestBy(tied, (policy) => dot(tieWeights, data.returns[policy])), tied };
}

// The weights are exactly the numbers in the boxes. A slider only writes a number into its box.
class WeightControls {
  constructor(root, data, changed) {
    const spans = spansOf(data);
    // Powers of ten that give each slider about the same pull, whatever its objective's units.
    this.units = spans.map((span) => 10 ** Math.round(Math.log10(largest(spans) / span)));
    this.problem = root.querySelector(".problem");
    this.changed = changed;
    this.rows = data.objectives.map((name, i) => {
      const shared = { min: 0, autocomplete: "off" };
      const slider = element("input", { type: "range", max: SLIDER_STEPS, ariaLabel: name, ...shared });
      const box = element("input", { type: "number", step: "any", required: true, ariaLabel: `Weight of ${name}`, ...shared });
      slider.addEventListener("input", () => this.slide(i));
      slider.addEventListener("keydown", (event) => this.pressKey(event, i));
      box.addEventListener("input", () => this.type());
      root.querySelector(".sliders").append(element("div", {}, element("span", {}, name), slider, box));
      return { slider, box };
    });
  }

  set(weights) {
    this.rows.forEach(({ box }, i) => { box.value = weights[i]; });
    this.placeSliders(weights);
  }

  // The sliders' common scale is the least power of ten that holds every weight.
  placeSliders(weights) {
    const top = largest(weights.map((weight, i) => weight / this.units[i]));
    this.scale = top ? 10 ** Math.ceil(Math.log10(top)) : 1;
    this.rows.forEach(({ slider }, i) => { slider.value = (SLIDER_STEPS * weights[i]) / this.units[i] / this.scale; });
    this.accept(weights);
  }

  slide(i) {
    const { slider } = this.rows[i];
    const weight = (slider.valueAsNumber / SLIDER_STEPS) * this.units[i] * this.scale;
    const weights = this.weights.map((old, j) => (j === i ? Number(weight.toPrecision(4)) : old));
    this.rows.forEach(({ box }, j) => { box.value = weights[j]; });
    this.accept(weights);
    this.changed(weights);
  }

  // An arrow key moves a hundredth of the way, and with Shift a thousandth.
  pressKey(event, i) {
    const direction = { ArrowLeft: -1, ArrowDown: -1, ArrowRight: 1, ArrowUp: 1 }[event.key];
    if (!direction || event.shiftKey || event.altKey || event.metaKey) return;
    event.preventDefault();
    this.rows[i].slider.valueAsNumber += (direction * SLIDER_STEPS) / 100;
    this.slide(i);
  }

  type() {
    const weights = this.rows.map(({ box }) => box.valueAsNumber);
    if (weights.every((weight) => weight >= 0) && Number.isFinite(sum(weights))) {
      this.placeSliders(weights);
      this.changed(weights);
    } else {
      this.problem.textContent = "Each weight must be a number, 0 or more. The results are for the last valid weights.";
    }
  }

  accept(weights) {
    this.weights = weights;
    this.problem.textContent = sum(weights) ? "" : "Every weight is 0, so they count equally.";
    this.rows.forEach(({ slider }, i) => { slider.ariaValueText = `weight ${weights[i]}`; });
  }
}
