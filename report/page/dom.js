// Builds elements. Strings only ever become text nodes and attribute values, so no name can become markup.

/** An attribute that starts with "on" is a listener. Null and false are left out, as attributes and as children. */
function el(tag, attributes, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function fill(element, attributes, children) {
  const isThere = (value) => value != null && value !== false;
  for (const [name, value] of Object.entries(attributes ?? {})) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (isThere(value)) element.setAttribute(name, value === true ? "" : value);
  }
  for (const child of children.flat(Infinity).filter(isThere)) element.append(child);
  return element;
}

/** Each row's first cell is its heading. It scrolls sideways where it does not fit. */
function table(headings, rows) {
  const row = ([heading, ...cells]) =>
    el("tr", {}, el("th", { scope: "row" }, heading), cells.map((cell) => el("td", {}, cell)));
  const head = el("tr", {}, headings.map((heading) => el("th", { scope: "col" }, heading)));
  return el("div", { class: "table", tabindex: 0 }, el("table", {}, el("thead", {}, head), el("tbody", {}, rows.map(row))));
}

function section(id, heading, ...children) {
  return el("section", { id }, el("h2", {}, heading), children);
}

function aside(...children) {
  return el("p", { class: "muted" }, children);
}

/** A Map from each key to its items, in order. */
function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

// Paper cannot be unfolded.
addEventListener("beforeprint", () => {
  const folded = document.querySelectorAll("details:not([open])");
  folded.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => folded.forEach((details) => (details.open = false)), { once: true });
});
