// Elements and the spelling of numbers. Names from the data only ever become text nodes.

function h(tag, attributes, ...children) {
  const [name, ...classes] = tag.split(".");
  const element = document.createElement(name);
  element.classList.add(...classes);
  for (const [key, value] of Object.entries(attributes ?? {})) {
    if (typeof value === "function") element.addEventListener(key, value);
    else if (value != null) element.setAttribute(key, value);
  }
  element.append(...present(children));
  return element;
}

const present = (items) => items.flat(Infinity).filter((item) => item != null && item !== false);
const named = (text) => h("bdi", {}, text === "" ? '""' : text);
const note = (...text) => h("p.note", {}, text);
const card = (...children) => h("div.card", {}, children);
const split = (...parts) => h("div.split", {}, present(parts));
const part = (title, ...children) => h("div", {}, h("h3", {}, title), children);

function section(id, title, lead, ...children) {
  return h("section", { id }, h("h2", {}, title), lead && h("p.lead", {}, lead), children);
}

const DASH = "–";
const WHOLE = new Intl.NumberFormat("en", { maximumFractionDigits: 2 });
const SMALL = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const METRIC_NAMES = {
  fpr: "False positive rate",
  npv: "NPV",
  mcc: "MCC",
  roc_auc: "ROC AUC",
  ndcg: "nDCG",
  r_precision: "R-precision",
};

const amount = (value) =>
  value == null ? DASH : (Math.abs(value) < 1 ? SMALL : WHOLE).format(value);
const share = (value) => (value == null ? DASH : value.toFixed(3));
const signed = (value) =>
  value == null ? DASH : `${value < 0 ? "−" : "+"}${share(Math.abs(value))}`;
const between = (low, high, spell = share) =>
  low == null ? null : `${spell(low)} to ${spell(high)}`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const metricName = (name) => METRIC_NAMES[name] ?? capital(name.replaceAll("_", " "));

const MARKS = { passed: "✓", failed: "✕", invalid: "!", better: "▲", worse: "▼" };

function badge(kind, text = kind) {
  return h(
    `span.badge.${kind}`,
    {},
    MARKS[kind] && h("i", { "aria-hidden": true }, MARKS[kind]),
    text,
  );
}

// A value with its interval on a scale from `from` to `to`, and a tick to compare it with.
function range(value, low, high, tick, [from, to] = [0, 1]) {
  const at = (x) => Math.min(Math.max((100 * (x - from)) / (to - from), 0), 100);
  return h(
    "div.range",
    { "aria-hidden": true },
    tick != null && h("div.tick", { style: `left:${at(tick)}%` }),
    low != null && h("div.span", { style: `left:${at(low)}%;width:${at(high) - at(low)}%` }),
    value != null && h("div.dot", { style: `left:${at(value)}%` }),
  );
}

// A column is [title, cell, classes]. The class "wide" hides it on a phone.
const amountColumn = (title, key, classes = "") => [
  title,
  (row) => amount(row[key]),
  `.number${classes}`,
];

function metricColumn(name, classes = "") {
  const cell = (row) => {
    const interval = row[name] != null && between(row[`${name}_low`], row[`${name}_high`]);
    return [
      share(row[name]),
      interval ? h(name === "f1" ? "small" : "small.wide", {}, interval) : null,
    ];
  };
  return [metricName(name), cell, `.number${classes}`];
}

function rangeColumn(name, tick) {
  const cell = (row) => range(row[name], row[`${name}_low`], row[`${name}_high`], tick);
  return [`${metricName(name)}, 0 to 1`, cell, ".plot.wide"];
}

// Shows the first rows, and the rest on request. `search` gives the text that a row is found by.
function table(rows, columns, { first = 10, search, chosen } = {}) {
  columns = columns.filter(Boolean);
  const body = h("tbody");
  const more = h("button", { click: () => fill((first = Infinity)) });
  const box =
    search &&
    rows.length > 30 &&
    h("input", {
      type: "search",
      placeholder: "Find by name",
      "aria-label": "Find by name",
      input: fill,
    });
  const line = (row) =>
    h(
      chosen?.(row) ? "tr.chosen" : "tr",
      {},
      columns.map(([, cell, classes = ""], place) =>
        h((place ? "td" : "th") + classes, place ? {} : { scope: "row" }, cell(row)),
      ),
    );
  function fill() {
    const wanted = box ? box.value.toLowerCase() : "";
    const found = wanted ? rows.filter((row) => search(row).toLowerCase().includes(wanted)) : rows;
    const shown = found.length <= first + 2 ? found : found.slice(0, first);
    body.replaceChildren(...shown.map(line));
    more.textContent = `Show all ${amount(found.length)}`;
    footer.hidden = shown.length === found.length;
  }
  const footer = h("div.buttons", {}, more);
  fill();
  const head = columns.map(([title, , classes = ""]) => h(`th${classes}`, { scope: "col" }, title));
  return h(
    "div",
    {},
    box,
    h("div.scroll", {}, h("table", {}, h("thead", {}, h("tr", {}, head)), body)),
    footer,
  );
}

function restNote(rows, what, file) {
  const count = rows[0]?.of;
  return (
    count > rows.length &&
    note(
      `These are ${amount(rows.length)} of ${amount(count)} ${what}. All are in `,
      h("code", {}, file),
      ".",
    )
  );
}
