// Building elements and writing numbers. Names reach the page only as text nodes, so they stay text.
"use strict";

function element(tag, properties = {}, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const small = (text) => element("small", {}, text);
const sum = (values) => values.reduce((a, b) => a + b, 0);
const largest = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
const least = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
const dot = (first, second) => sum(first.map((value, i) => value * second[i]));
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));
const count = (value) => value.toLocaleString("en-US");

function bestBy(items, score) {
  const scores = items.map(score);
  return items[scores.indexOf(largest(scores))];
}

const formats = new Map();

// `options` are those of Intl.NumberFormat.
function number(value, digits = 5, options = {}) {
  const size = Math.abs(value);
  const notation = size > 0 && (size < 1e-5 || size >= 1e12) ? "scientific" : "standard";
  const all = { maximumSignificantDigits: digits, notation, ...options };
  const key = JSON.stringify(all);
  if (!formats.has(key)) formats.set(key, new Intl.NumberFormat("en-US", all));
  return formats.get(key).format(value + 0).replace(/^-/, "−");
}

// Makes `items` one stop for the Tab key, within which the arrow keys move and choose.
// `order` gives their indices as they now stand. Returns a function that marks one, or null for none.
function arrowKeyGroup(items, choose, order = () => [...items.keys()]) {
  let current = 0;
  const moves = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1, PageUp: -10, PageDown: 10,
    Home: -Infinity, End: Infinity, Enter: 0, " ": 0 };
  items.forEach((item, index) => {
    item.setAttribute("tabindex", "-1");
    item.addEventListener("keydown", (event) => {
      if (!(event.key in moves) || event.altKey || event.metaKey) return;
      event.preventDefault();
      const indices = order();
      const next = indices[clamp(indices.indexOf(index) + moves[event.key], 0, items.length - 1)];
      choose(next);
      items[next].focus();
    });
  });
  return (index) => {
    items[current].setAttribute("tabindex", "-1");
    items[current].removeAttribute("aria-current");
    current = index ?? current;
    items[current].setAttribute("tabindex", "0");
    if (index !== null) items[current].setAttribute("aria-current", "true");
  };
}
