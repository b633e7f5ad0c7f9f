// What is in memory at one moment, which is the peak until another is chosen.

const ROWS_AT_ONCE = 12;
// A long run of equal layers would push what follows it out of sight.
const INNER_ROWS_AT_ONCE = 5;

function categoryTotals(history, tensors) {
  const totals = history.categories.map(() => 0);
  for (const { category, bytes } of tensors) totals[category] += bytes;
  return totals;
}

function categoryRows(history, moment, alive) {
  const [allocated, reserved] = [history.allocated[moment], history.reserved[moment]];
  const whole = reserved + history.outside.bytes;
  const figuresOf = (bytes) =>
    [element("span.number", sizeText(bytes)),
     element("span.number.faint", percentText(bytes, whole))];
  const row = ({ key, label, meaning }, bytes) => bytes > 0 ?
    element(
      "div.share.category", swatch(key),
      element("span.name", label, element("div.faint.small", meaning)), figuresOf(bytes)) :
    null;
  const total = (name, bytes) => element(
    "div.share.category.total", element("span"), element("span.name", name), figuresOf(bytes));
  const rows = categoryTotals(history, alive).map((bytes, i) => [history.categories[i], bytes]);
  return [
    rows.sort((a, b) => b[1] - a[1]).map((pair) => row(...pair)),
    history.used.length > 1 ? total("in tensors", allocated) : null,
    row(CACHE, reserved - allocated),
    row(history.outside, history.outside.bytes),
    total("on the device, at this moment", whole),
  ];
}

// The largest first.
function groupsOf(tensors, nameOf) {
  const groups = new Map();
  for (const tensor of tensors) {
    const name = nameOf(tensor);
    if (!groups.has(name)) groups.set(name, { name, bytes: 0, tensors: [] });
    groups.get(name).bytes += tensor.bytes;
    groups.get(name).tensors.push(tensor);
  }
  return [...groups.values()].sort((a, b) => b.bytes - a.bytes);
}

// A long list is made only as far as it is asked for.
function firstRows(items, rowOf, from = 0, count = ROWS_AT_ONCE) {
  if (items.length === from + count + 1) count++;  // the button would take that row's place
  const rest = items.slice(from + count);
  const more = button(
    `${rest.length.toLocaleString("en")} more, with ${sizeText(bytesIn(rest))}`,
    () => more.replaceWith(...firstRows(items, rowOf, from + count, 100)));
  more.classList.add("more");
  return [...items.slice(from, from + count).map(rowOf), ...(rest.length ? [more] : [])];
}

function shareRow(history, kind, name, group, widest) {
  const part = (bytes, i) => {
    const made = painted(element("span"), history.categories[i].key);
    made.style.flex = `${bytes / group.bytes} 0 0`;
    made.title = `${history.categories[i].label}: ${sizeText(bytes)}`;
    return made;
  };
  const bar = element(
    "div.bar",
    categoryTotals(history, group.tensors).map((bytes, i) => (bytes ? part(bytes, i) : null)));
  bar.style.width = `${(100 * group.bytes) / widest}%`;
  return element(
    `${kind}.share`, element("span.name", name), element("div", bar),
    element("span.number", sizeText(group.bytes)));
}

function listView(history, tensors, field) {
  const groups = groupsOf(tensors, (one) => one[field]);
  return firstRows(
    groups,
    (group) => shareRow(history, "div", code(group.name) ?? "(not known)", group, groups[0].bytes));
}

// One level of the tree of modules. A module that holds most of the memory starts open.
function moduleRows(history, tensors, depth, widest) {
  const partsOf = (tensor) => (tensor.module ? tensor.module.split(".") : []);
  const groups = groupsOf(
    tensors,
    (one) => (partsOf(one).length > depth ? partsOf(one).slice(0, depth + 1).join(".") : ""));
  widest ??= groups[0]?.bytes;
  return firstRows(groups, (group) => {
    const hasChildren = group.name && group.tensors.some((one) => partsOf(one).length > depth + 1);
    const name = code(group.name) ?? (depth ? "its own" : "outside any module");
    const row = shareRow(history, hasChildren ? "summary" : "div", name, group, widest);
    row.style.setProperty("--depth", depth);
    if (!hasChildren) return row;
    const branch = element("details", row);
    const open = () => branch.children.length === 1 &&
      branch.append(...moduleRows(history, group.tensors, depth + 1, widest));
    branch.ontoggle = open;
    if (group.bytes > 0.6 * widest && group === groups[0] && depth < 3) {
      branch.open = true;
      open();
    }
    return branch;
  }, 0, depth ? INNER_ROWS_AT_ONCE : ROWS_AT_ONCE);
}

function contentsSection(report, history) {
  const has = (field) => history.labels.some((label) => label[field]);
  const views = [
    has("module") && ["By module", (alive) => element("div.tree", moduleRows(history, alive, 0))],
    has("source") && ["By line", (alive) => listView(history, alive, "source")],
    has("operator") && ["By operator", (alive) => listView(history, alive, "operator")],
    ["Tensors", (alive) => firstRows(alive, (one) => tensorRow(history, one))],
  ].filter(Boolean);
  const [title, about, categories, details] =
    ["span", "span", "div.categories", "div.details"].map((kind) => element(kind));
  let [moment, view] = [history.peak, 0];
  const tabs = views.map(([name], i) => button(name, () => show(moment, i)));
  const back = button("Back to the peak", () => selectMoment(history.peak));
  const { sample_bytes, fixed_bytes } = report.explain;
  const cost = sample_bytes ?
    ` Each sample costs ${sizeText(sample_bytes)}, on top of a fixed ${sizeText(fixed_bytes)}.` :
    null;

  function show(newMoment, newView) {
    [moment, view] = [newMoment, newView];
    const alive = history.aliveAt(moment);
    const blocks = alive.reduce((sum, one) => sum + one.count, 0);
    const isPeak = moment === history.peak;
    back.hidden = isPeak;
    tabs.forEach((tab, i) => (tab.ariaPressed = i === view));
    fill(title, isPeak ? "What fills the peak" : "What is in memory at the chosen moment");
    fill(
      about, `${counted(blocks, "block")} at ${history.placeText(moment)}.`, isPeak ? cost : null,
      has("shape") ? " Shapes are at the traced batch size." : null, drawnRankText(report));
    fill(categories, categoryRows(history, moment, alive));
    fill(details, views[view][1](alive));
  }
  show(moment, view);
  addEventListener("moment", ({ detail }) => show(detail, view));
  return section(
    "contents", title, about, back,
    element("div.columns", categories, element("div.stack", element("div.row", tabs), details)));
}
