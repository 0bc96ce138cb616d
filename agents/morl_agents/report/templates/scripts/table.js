// Tables: a plain one, and one of any length that can be searched and sorted.

const ROWS_AT_ONCE = 300;

function tableRow(cells, className = "") {
  const nodes = cells.map((cell, i) =>
    element(i ? "td" : "th", i ? {} : { scope: "row" }, ...[cell].flat()));
  return element("tr", { className }, ...nodes);
}

const tableHead = (cells) =>
  element("thead", {}, element("tr", {}, ...cells.map((cell) => element("th", { scope: "col" }, cell))));

// Scrolls a row into view within its table, and leaves the page where it is.
function revealRow(row) {
  const frame = row.closest(".scroll");
  const highest = row.offsetTop - frame.querySelector("thead").offsetHeight;
  const lowest = row.offsetTop + row.offsetHeight - frame.clientHeight;
  frame.scrollTop = Math.min(highest, Math.max(lowest, frame.scrollTop));
}

// Text and numbers in turn, so that 2 sorts before 10, and bands by their edges.
function sortKey(value) {
  if (typeof value !== "string") return [value ?? -Infinity];
  const parts = value.toLowerCase().replace(/[<>]=?/g, "").split(/((?:\B-)?\d+(?:\.\d+)?)/);
  return parts.map((part, i) => (i % 2 ? Number(part) : part));
}

function compareKeys(first, second) {
  const at = first.findIndex((part, i) => part !== second[i]);
  if (at < 0) return first.length - second.length;
  return at >= second.length || first[at] > second[at] ? 1 : -1;
}

// Case, spaces, quotes and brackets are ignored, so that 1,2 finds (1, 2).
const plain = (text) => text.toLowerCase().replace(/[\s'"()[\]{}]/g, "").replace(/−/g, "-");

// A column has a `title`, the `value` of a row, and optionally its `cell` and `numeric`.
// A search looks at the columns that are not numeric, and puts exact states first.
class SearchTable {
  constructor(root) {
    this.search = element("input", { type: "search", placeholder: "Find a state or an action",
      ariaLabel: "Find a state or an action", autocomplete: "off" });
    this.table = element("table");
    this.scroller = element("div", { className: "scroll", tabIndex: 0, role: "group", ariaLabel: "States" }, this.table);
    this.status = element("span", { role: "status" });
    this.more = element("button", { type: "button", className: "link" }, "Show more");
    root.append(this.search, this.scroller, element("p", { className: "note count" }, this.status, " ", this.more));
    this.sorting = null;
    this.search.addEventListener("input", () => this.refresh());
    this.more.addEventListener("click", () => this.extend());
    this.scroller.addEventListener("scroll", () => {
      const { scrollTop, scrollHeight, clientHeight } = this.scroller;
      if (scrollTop > scrollHeight - 2 * clientHeight) this.extend();
    });
  }

  // `noun` is what the rows are, and `missing` says why a search may find nothing.
  show(columns, rows, noun, missing) {
    Object.assign(this, { columns, rows, noun, missing });
    this.table.replaceChildren(tableHead(columns.map(({ title }) =>
      element("button", { type: "button", onclick: () => this.sortBy(title) }, title))), element("tbody"));
    this.refresh();
  }

  // Rising, then falling, and then as at first.
  sortBy(title) {
    const before = this.sorting?.title === title ? this.sorting.direction : 0;
    this.sorting = before < 0 ? null : { title, direction: before ? -1 : 1 };
    this.refresh();
  }

  refresh() {
    this.found = this.matching(this.sorted());
    this.columns.forEach(({ title, numeric }, i) => {
      const cell = this.table.tHead.rows[0].cells[i];
      const direction = this.sorting?.title === title ? this.sorting.direction : 0;
      cell.ariaSort = ["descending", null, "ascending"][direction + 1];
      cell.className = numeric ? "numeric" : "";
    });
    this.table.tBodies[0].replaceChildren();
    this.extend();
  }

  sorted() {
    const column = this.columns.find(({ title }) => title === this.sorting?.title);
    if (!column) return this.rows;
    const keyed = this.rows.map((row) => [sortKey(column.value(row)), row]);
    return keyed.sort((a, b) => this.sorting.direction * compareKeys(a[0], b[0])).map(([, row]) => row);
  }

  matching(rows) {
    const wanted = plain(this.search.value);
    if (!wanted) return rows;
    const texts = this.columns.filter(({ numeric }) => !numeric);
    const found = rows.filter((row) => texts.some(({ value }) => plain(value(row)).includes(wanted)));
    const inexact = (row) => plain(row.state) !== wanted;
    return [...found.filter((row) => !inexact(row)), ...found.filter(inexact)];
  }

  extend() {
    const body = this.table.tBodies[0];
    for (const row of this.found.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
      const line = tableRow(this.columns.map(({ value, cell }) => (cell ?? value)(row)), row.className);
      this.columns.forEach(({ numeric }, i) => line.cells[i].classList.toggle("numeric", !!numeric));
      body.append(line);
    }
    const [shown, found, all] = [body.rows, this.found, this.rows].map(({ length }) => length);
    const total = `${count(all)} ${this.noun}${all === 1 ? "" : "s"}`;
    const status = found < all ? `${count(found)} of ${total} found.` : `${total}.`;
    const rest = shown < found ? ` The first ${count(shown)} are shown.` : "";
    this.status.textContent = found ? status + rest : `Nothing found. ${this.missing}`;
    this.more.hidden = shown === found;
  }
}
