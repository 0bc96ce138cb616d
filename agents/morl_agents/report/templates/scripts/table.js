// Tables: a plain one, the list of policies, and one of any length that can be searched.

const ROWS_AT_ONCE = 300;

function tableRow(cells, className = "") {
  const nodes = cells.map((cell, i) =>
    element(i ? "td" : "th", i ? {} : { scope: "row" }, ...[cell].flat()));
  return element("tr", { className }, ...nodes);
}

const tableHead = (cells) =>
  element("thead", {}, element("tr", {}, ...cells.map((cell) => element("th", { scope: "col" }, cell))));

// Where a table is wider than its frame, each row becomes a card whose cells carry their headings.
function fitTable(table) {
  table.classList.remove("cards");
  if (!table.tHead || table.offsetWidth <= table.parentElement.clientWidth + 1) return;
  const headings = [...table.tHead.rows[0].cells].map((cell) => cell.innerText);
  for (const row of table.tBodies[0].rows) [...row.cells].forEach((cell, i) => { cell.dataset.heading = headings[i]; });
  table.classList.add("cards");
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

// A click on a heading sorts rising, then falling, and then as at first.
function nextSorting(sorting, column) {
  if (sorting?.column !== column) return { column, direction: 1 };
  return sorting.direction > 0 ? { column, direction: -1 } : null;
}

function sortedBy(rows, value, direction) {
  const keyed = rows.map((row) => [sortKey(value(row)), row]);
  return keyed.sort((a, b) => direction * compareKeys(a[0], b[0])).map(([, row]) => row);
}

function markSorting(table, sorting) {
  [...table.tHead.rows[0].cells].forEach((cell, i) => {
    cell.ariaSort = sorting?.column === i ? (sorting.direction > 0 ? "ascending" : "descending") : null;
  });
}

// The list of a front's policies, whose rows the page already has. `values(j)` are row j's numbers.
class PolicyList {
  constructor(table, values, choose) {
    Object.assign(this, { table, values, sorting: null, frame: table.parentElement });
    this.rows = [...table.querySelectorAll("tr[data-policy]")];
    this.order = [...this.rows.keys()];
    this.rows.forEach((row, j) => row.addEventListener("click", () => choose(j)));
    this.mark = arrowKeyGroup(this.rows.map((row) => row.querySelector("button")), choose, () => this.order);
    table.tHead.querySelectorAll("button").forEach((button, i) => button.addEventListener("click", () => this.sortBy(i)));
  }

  sortBy(column) {
    this.sorting = nextSorting(this.sorting, column);
    this.order = [...this.rows.keys()];
    if (this.sorting) this.order = sortedBy(this.order, (j) => this.values(j)[column], this.sorting.direction);
    for (const j of this.order) this.table.tBodies[0].append(this.rows[j]);
    markSorting(this.table, this.sorting);
    this.frame.scrollTop = 0;
  }

  // Scrolls the row into view within the list, and leaves the page where it is.
  select(j) {
    this.mark(j);
    if (j === null) return;
    const [row, frame] = [this.rows[j], this.frame].map((node) => node.getBoundingClientRect());
    const above = row.top - frame.top - this.table.tHead.offsetHeight;
    this.frame.scrollTop += Math.min(above, Math.max(0, row.bottom - frame.bottom));
  }
}

// The words and numbers of a text, so that `grade 2` is in {'grade': 2}, and `1,2` in (1, 2).
const wordsOf = (text) => text.toLowerCase().replace(/−/g, "-")
  .match(/(?:\B-)?\d+(?:\.\d+)?|[\p{L}\p{M}]+|[^\s'"()[\]{},:;=_.&|/-]/gu) ?? [];

// A number must be whole, or 2 would find 25. Of a word, any part is enough.
const isNumber = (word) => /\d/.test(word);
const fits = (word, wanted) => (isNumber(wanted) ? word === wanted : word?.includes(wanted));
const hasPhrase = (words, phrase) => words.some((_, at) => phrase.every((wanted, i) => fits(words[at + i], wanted)));

// A search as phrases that may come in any order. Numbers stay with the word before them.
function phrasesOf(search) {
  const phrases = [];
  for (const word of wordsOf(search)) {
    if (isNumber(word) && phrases.length) phrases.at(-1).push(word);
    else phrases.push([word]);
  }
  return phrases;
}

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

  // `noun` is what the rows are, and `unlisted` says which states have no row.
  show(columns, rows, noun, unlisted) {
    if (columns.length !== this.columns?.length) this.sorting = null;
    Object.assign(this, { columns, rows, noun, unlisted });
    const headings = columns.map(({ title }, i) => element("button", { type: "button", onclick: () => this.sortBy(i) }, title));
    // Whoever moves the weights is watching the rows in view, so those stay.
    const [shown, scrolled] = [this.table.tBodies[0]?.rows.length ?? 0, this.scroller.scrollTop];
    this.table.replaceChildren(tableHead(headings), element("tbody"));
    columns.forEach(({ numeric }, i) => this.table.tHead.rows[0].cells[i].classList.toggle("numeric", !!numeric));
    this.refresh();
    while (scrolled && this.table.tBodies[0].rows.length < Math.min(shown, this.found.length)) this.extend();
    this.scroller.scrollTop = scrolled;
  }

  sortBy(column) {
    this.sorting = nextSorting(this.sorting, column);
    this.refresh();
  }

  refresh() {
    const { rows, columns, sorting } = this;
    this.found = this.matching(sorting ? sortedBy(rows, columns[sorting.column].value, sorting.direction) : rows);
    markSorting(this.table, sorting);
    this.table.tBodies[0].replaceChildren();
    this.extend();
    this.scroller.scrollTop = 0;
  }

  // The rows that have every phrase; failing that, those that have every word.
  matching(rows) {
    const wanted = wordsOf(this.search.value);
    if (!wanted.length) return rows;
    const texts = this.columns.filter(({ numeric }) => !numeric);
    const words = rows.map((row) => wordsOf(texts.map(({ value }) => value(row)).join(" ")));
    const having = (phrases) => rows.filter((_, i) => phrases.every((phrase) => hasPhrase(words[i], phrase)));
    let found = having(phrasesOf(this.search.value));
    if (!found.length) found = having(wanted.map((word) => [word]));
    const exact = (row) => String(wordsOf(row.state)) === String(wanted);
    return [...found.filter(exact), ...found.filter((row) => !exact(row))];
  }

  extend() {
    const body = this.table.tBodies[0];
    for (const row of this.found.slice(body.rows.length, body.rows.length + ROWS_AT_ONCE)) {
      const line = tableRow(this.columns.map(({ value, cell }) => (cell ?? value)(row)));
      this.columns.forEach(({ numeric }, i) => line.cells[i].classList.toggle("numeric", !!numeric));
      body.append(line);
    }
    const [shown, found, all] = [body.rows, this.found, this.rows].map(({ length }) => length);
    const total = `${count(all)} ${this.noun}${all === 1 ? "" : "s"}`;
    const status = found < all ? `${count(found)} of ${total} found.` : `${total}.`;
    const rest = shown < found ? ` The first ${count(shown)} are shown.` : "";
    this.status.textContent = found ? status + rest : `None of the ${total} has all these words. ${this.unlisted}`;
    this.more.hidden = shown === found;
  }
}
