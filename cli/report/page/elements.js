// Elements and words. Whatever is given as a child becomes a text node and is never parsed, and the
// page's policy forbids the ways of parsing it.

// `kind` is a tag with any classes, as in "p.faint.small". Children that are null are left out.
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  if (classes.length) made.classList.add(...classes);
  return fill(made, children);
}

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child != null));
  return parent;
}

function button(text, action) {
  return Object.assign(element("button", text), { type: "button", onclick: action });
}

function section(id, title, about, controls, ...content) {
  const words = element("div", element("h2", title), element("p.faint", about));
  const heading = element("div.heading", words, controls && element("div.row", controls));
  return Object.assign(element("section", heading, content), { id });
}

// What stands between backticks is code.
function prose(text) {
  return text.split("`").map((part, i) => (i % 2 ? element("code", part) : part));
}

// Pairs of a name and a value; those with no value are left out.
function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return element(
    "dl.facts", known.map(([name, value]) => [element("dt", name), element("dd", value)]));
}

// `numeric` has the indices of the columns that hold numbers.
function listTable(headings, numeric, rows) {
  const heading = (text, i) =>
    Object.assign(element(numeric.includes(i) ? "th.number" : "th", text), { scope: "col" });
  const head = element("thead", element("tr", headings.map(heading)));
  return element("div.wide", element("table.list", head, element("tbody", rows)));
}

function code(text) { return text ? element("code", text) : null; }

// As the command line prints them.
function sizeText(bytes) {
  if (Math.abs(bytes) < 1024) return `${bytes} bytes`;
  const units = ["KiB", "MiB", "GiB", "TiB"];
  let value = bytes / 1024;
  let unit = 0;
  for (; Math.abs(value) >= 1024 && unit < units.length - 1; unit++) value /= 1024;
  return `${value.toFixed(2)} ${units[unit]}`;
}

function threeFigures(number) { return number.toFixed(number >= 100 ? 0 : number >= 10 ? 1 : 2); }

function durationText(ms) {
  return ms >= 1000 ? `${threeFigures(ms / 1000)} s` : `${threeFigures(ms)} ms`;
}

function percentText(part, whole) {
  const percent = (100 * part) / Math.max(whole, 1);
  return percent > 0 && percent < 0.5 ? "<1%" : `${percent.toFixed(0)}%`;
}

function marginText(bytes) {
  return bytes < 0 ? `${sizeText(-bytes)} short` : `${sizeText(bytes)} to spare`;
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

const VERDICTS = {
  fits: { sign: "✓", word: "fits" },
  close: { sign: "≈", word: "close" },
  oom: { sign: "✕", word: "out of memory" },
};

function verdictText(verdict) { return `${VERDICTS[verdict].sign} ${VERDICTS[verdict].word}`; }

function painted(made, key) {
  made.style.background = `var(--${key})`;
  return made;
}

function swatch(key) { return painted(element("span.swatch"), key); }

function legend(layers) {
  const entry = ({ key, label, meaning }) =>
    Object.assign(element("span", swatch(key), label), { title: meaning });
  return element("div.legend", layers.map(entry));
}

// `at` has clientX and clientY, as a pointer's event does.
function showTooltip(at, ...content) {
  const tooltip = fill(document.getElementById("tooltip"), content);
  tooltip.hidden = false;
  const place = (pointer, size, room) => {
    const after = pointer + 18;
    return `${Math.max(8, after + size < room - 8 ? after : pointer - 18 - size)}px`;
  };
  tooltip.style.left = place(at.clientX, tooltip.offsetWidth, document.documentElement.clientWidth);
  tooltip.style.top = place(at.clientY, tooltip.offsetHeight, innerHeight);
}

function hideTooltip() { document.getElementById("tooltip").hidden = true; }
