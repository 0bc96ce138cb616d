// The front as a chart whose points can be chosen. It is drawn at its true size, so text stays legible.

const LETTER = 6.8;  // A digit's width in pixels.

// A range that holds the values, with at most about `most` round ticks.
function scaleOf(values, most) {
  let [low, high] = [least(values), largest(values)];
  const flat = high - low <= 1e-9 * Math.abs(high);
  const pad = flat ? Math.abs(high) / 2 || 1 : (high - low) * 0.06;
  [low, high] = [low - pad, high + pad];
  const unit = 10 ** Math.floor(Math.log10((high - low) / most));
  const step = unit * [1, 2, 5, 10].find((multiple) => (high - low) / (unit * multiple) <= most);
  const digits = 2 + Math.ceil(Math.log10(Math.max(-low, high) / step + 1));
  const style = step >= 1e3 && Math.max(-low, high) >= 1e4 && high < 1e12 ? { notation: "compact" } : {};
  const ticks = [];
  for (let i = Math.ceil(low / step); i * step <= high; i++) {
    ticks.push({ value: i * step, text: number(i * step, digits, style) });
  }
  const room = LETTER * largest(ticks.map(({ text }) => text.length));
  return { ticks, room, share: (value) => (value - low) / (high - low) };
}

class Chart {
  constructor(root, data, choose) {
    Object.assign(this, { data, choose, chosen: { row: null } });
    this.svg = root.querySelector(".chart");
    this.shown = [0, Math.min(1, data.objectives.length - 1)];
    this.axes = shape("g", { "aria-hidden": true });
    this.marks = shape("g", { class: "marks" });
    this.bars = shape("path", { class: "bars" });
    this.points = data.returns.map((returns, policy) => {
      const said = returns.map((value, i) => `${data.objectives[i]} ${number(value)}`).join(", ");
      const attributes = { role: "button", r: data.returns.length > 100 ? 3 : 5,
        class: data.typed?.[policy] === null ? "point hollow" : "point" };
      return shape("circle", attributes, shape("title", {}, `Policy ${policy}: ${said}`));
    });
    this.marker = shape("circle", { class: "marker", r: 8 });
    this.svg.append(this.axes, this.bars, ...this.points, this.marks, this.marker);
    this.markCurrent = arrowKeyGroup(this.points, choose);
    this.svg.addEventListener("click", (event) => this.chooseNearest(event));
    if (data.objectives.length > 2) {
      root.querySelector(".axes").append(this.axisMenu("Across", 0), this.axisMenu("Up", 1));
    }
    this.draw();
    new ResizeObserver(() => this.draw()).observe(this.svg);
  }

  axisMenu(name, axis) {
    const options = this.data.objectives.map((objective) => element("option", {}, objective));
    const select = element("select", { autocomplete: "off" }, ...options);
    select.selectedIndex = this.shown[axis];
    select.addEventListener("change", () => {
      this.shown[axis] = select.selectedIndex;
      this.draw();
    });
    return element("label", {}, name, select);
  }

  // A finger is wider than a point.
  chooseNearest({ target, clientX, clientY }) {
    const frame = this.svg.getBoundingClientRect();
    const distance = (point) =>
      Math.hypot(frame.x + point.cx.baseVal.value - clientX, frame.y + point.cy.baseVal.value - clientY);
    const point = this.points.includes(target) ? target : bestBy(this.points, (p) => -distance(p));
    if (point === target || distance(point) < 40) this.choose(this.points.indexOf(point));
  }

  // Rings an answer's `returns`, if it has any. Its `row` is null if the front does not list them.
  select(answer) {
    this.chosen = answer;
    this.markCurrent(answer.row);
    this.marker.style.display = answer.returns ? "" : "none";
    if (!answer.returns) return;
    const [cx, cy] = this.place(answer.returns);
    this.marker.setAttribute("cx", cx);
    this.marker.setAttribute("cy", cy);
  }

  draw() {
    const { returns, marks = {} } = this.data;
    // For each policy the lower ends of its intervals, and the upper ends.
    const ends = (this.data.intervals ?? []).map((pairs) => [0, 1].map((end) => pairs.map((pair) => pair[end])));
    const { width, height } = this.svg.getBoundingClientRect();
    const all = [...returns, ...ends.flat(), ...Object.values(marks)];
    const [xs, ys] = this.shown.map((objective) => all.map((point) => point[objective]));
    const up = scaleOf(ys, 6);
    const room = scaleOf(xs, 6).room;
    const across = scaleOf(xs, Math.max(2, Math.min(6, (width - up.room - 60) / (room + 12))));
    const frame = { left: Math.max(up.room + 32, room / 2), right: width - across.room / 2 - 6, top: 12, bottom: height - 44 };
    const x = (value) => frame.left + across.share(value) * (frame.right - frame.left);
    const y = (value) => frame.bottom + up.share(value) * (frame.top - frame.bottom);
    const place = (point) => [x(point[this.shown[0]]), y(point[this.shown[1]])];
    this.place = place;

    this.drawAxes(frame, across.ticks.map((t) => [x(t.value), t.text]), up.ticks.map((t) => [y(t.value), t.text]));
    returns.map(place).forEach(([cx, cy], policy) => {
      this.points[policy].setAttribute("cx", cx);
      this.points[policy].setAttribute("cy", cy);
    });
    this.bars.setAttribute("d", ends.map((pair, policy) => {
      const [[cx, cy], [left, bottom], [right, top]] = [returns[policy], ...pair].map(place);
      return `M${left} ${cy}H${right}M${cx} ${bottom}V${top}`;
    }).join(""));
    this.marks.replaceChildren(...Object.entries(marks).flatMap(([name, point]) => {
      const [cx, cy] = place(point);
      const side = cx > (frame.left + frame.right) / 2 ? -1 : 1;
      return [shape("path", { d: `M${cx - 6} ${cy}l6 -6l6 6l-6 6z` }),
        shape("text", { x: cx + 9 * side, y: cy + 4, "text-anchor": side > 0 ? "start" : "end" }, name)];
    }));
    this.select(this.chosen);
  }

  drawAxes({ left, right, top, bottom }, across, up) {
    const centred = { "text-anchor": "middle" };
    const name = (axis, pixels) => {
      const objective = this.shown[axis];
      const letters = [...this.data.objectives[objective]];
      const note = this.data.signs[objective] < 0 ? " (less is better)" : "";
      const most = Math.floor(pixels / LETTER) - note.length;
      return letters.slice(0, most).join("") + (letters.length > most ? "…" : "") + note;
    };
    this.axes.replaceChildren(
      shape("text", { x: (left + right) / 2, y: bottom + 35, ...centred }, name(0, right - left)),
      shape("text", { transform: `translate(16 ${(top + bottom) / 2}) rotate(-90)`, ...centred }, name(1, bottom - top)),
      ...across.flatMap(([x, text]) => [shape("line", { x1: x, x2: x, y1: top, y2: bottom }),
        shape("text", { x, y: bottom + 16, ...centred }, text)]),
      ...up.flatMap(([y, text]) => [shape("line", { x1: left, x2: right, y1: y, y2: y }),
        shape("text", { x: left - 5, y: y + 4, "text-anchor": "end" }, text)]));
  }
}
