// The result of `vramcast search`: its best option, cost against time, and sizes against cards.

function cardsText({ gpu, world }) { return world > 1 ? `${world} × ${gpu}` : gpu; }

function sizesText({ batch, sizes }, hasBatch = true) {
  const named = Object.entries(sizes).map(([name, value]) => `${name}=${value}`);
  return [...(batch && hasBatch ? [`batch ${batch}`] : []), ...named].join(", ");
}

function setUpText(option) {
  return [cardsText(option), sizesText(option), ...option.changes].filter(Boolean).join(", ");
}

function amountText(number) {
  return number == null ?
    null :
    (+number.toPrecision(3)).toLocaleString("en", { maximumSignificantDigits: 3 });
}

// For the whole run if its length was given, and otherwise for a million tokens or samples.
function hoursAndCost(option) {
  const rate = option.tokens_per_second ?? option.samples_per_second;
  const hours = option.hours ?? (rate ? 1e6 / rate / 3600 : null);
  return { hours, cost: hours && option.cost_per_hour ? hours * option.cost_per_hour : null };
}

function extentText({ hours, tokens_per_second }) {
  return hours ? "the whole run" : `a million ${tokens_per_second ? "tokens" : "samples"}`;
}

function optionFacts(option) {
  const { hours, cost } = hoursAndCost(option);
  return [
    ["Peak on the device", sizeText(option.peak_device_bytes)],
    ["A step", option.step_ms && durationText(option.step_ms)],
    ["Samples a second", amountText(option.samples_per_second)],
    ["Tokens a second", amountText(option.tokens_per_second)],
    [`Hours for ${extentText(option)}`, amountText(hours)],
    [`Cost of ${extentText(option)}`, amountText(cost)],
  ];
}

function bestSection({ search, options, obstacles, runs, set_ups, timed_out, interrupted }) {
  const best = options[0]?.fits ? options[0] : null;
  const about = [
    code(search),
    `: ${counted(set_ups, "set-up")}, in ${counted(runs, "run")}.`,
    timed_out || interrupted ? " The search was stopped, so this is the best so far." : null,
  ];
  if (!best) {
    return section(
      "best", "Nothing was found that fits for sure", about, null,
      obstacles.map((one) => element("p", prose(one))));
  }
  const figure = ([name, value]) => element("div", element("dt", name), element("dd.value", value));
  return section(
    "best", `${verdictText(best.verdict)}: ${setUpText(best)}`, about, null,
    element("dl.figures", optionFacts(best).filter(([, value]) => value).map(figure)));
}

// Both axes are logarithmic, since cards and clusters differ by factors.
function logAxis(values, from, to) {
  const [low, high] = [Math.min(...values) / 1.25, Math.max(...values) * 1.25];
  const steps = high / low > 300 ? [1] :
    high / low > 6               ? [1, 2, 5] :
                                   [1, 1.2, 1.5, 2, 3, 4, 5, 6, 8];
  const marks = [];
  for (let power = Math.floor(Math.log10(low)); 10 ** power < high; power++)
    marks.push(...steps.map((step) => step * 10 ** power).filter((one) => one > low && one < high));
  return {
    marks,
    at: (value) => from + (Math.log(value / low) / Math.log(high / low)) * (to - from)
  };
}

function drawTradeOff(surface, points, upward) {
  const [left, right, top, bottom] = [62, surface.width - 24, 30, surface.height - 42];
  const x = logAxis(points.map((one) => one.hours), left, right);
  const y = logAxis(points.map((one) => one.height), bottom, top);
  for (const mark of y.marks) {
    surface.box("rule", left, Math.round(y.at(mark)), right - left, 1);
    surface.text("faint", amountText(mark), left - 8, y.at(mark), "right");
  }
  for (const mark of x.marks)
    surface.text("faint", amountText(mark), x.at(mark), bottom + 15, "center");
  surface.text("faint", upward, 0, 8);
  surface.text(
    "faint", `hours for ${extentText(points[0].option)}`, (left + right) / 2, bottom + 34,
    "center");
  for (const point of points) Object.assign(point, { x: x.at(point.hours), y: y.at(point.height) });
  for (const point of [...points].reverse())
    surface.dot(
      point.option.unbeaten ? "fits" : "faint", point.x, point.y, point.option.unbeaten ? 5 : 3);
  const labelled = [];
  for (const point of points.filter((one) => one.option.unbeaten)) {
    if (labelled.some((one) => Math.abs(one.x - point.x) < 90 && Math.abs(one.y - point.y) < 18))
      continue;
    labelled.push(point);
    surface.text(
      "text", cardsText(point.option), point.x, point.y - 14, "center",
      point === points[0] ? 700 : 400);
  }
}

function tradeOffSection({ options }) {
  const timed = options.filter((one) => one.fits)
                  .map((option) => ({ option, ...hoursAndCost(option) }))
                  .filter((one) => one.hours > 0 && isFinite(one.hours));
  if (!timed.length) return null;
  const arePriced = timed.every((one) => one.cost > 0);
  const points =
    timed.map((one) => ({...one, height: arePriced ? one.cost : one.hours * one.option.world }));
  const surface = new Surface(
    "Cost against time", () => drawTradeOff(surface, points, arePriced ? "cost" : "GPU hours"));
  surface.canvas.onpointermove = (event) => {
    const distance = ({ x, y }) => Math.hypot(x - event.offsetX, y - event.offsetY);
    const { option } = points.reduce((a, b) => (distance(b) < distance(a) ? b : a));
    showTooltip(event, element("strong", setUpText(option)), facts(optionFacts(option)));
  };
  return section(
    "curve", "Cost against time",
    [
      "Each point fits. Nothing beats a large point in GPUs, time and cost together.",
      arePriced ?
        null :
        prose(" Not every card has a price, so the cost is in GPU hours; `--price` gives them."),
    ],
    null, surface.canvas);
}

// Under --max, a row is a set-up and a cell has its largest value.
function sizesSection({ options, rejected, max }) {
  const all = [...options, ...rejected];
  if (!all.length) return null;
  const valueOf = (one) => (max === "bs" ? one.batch : one.sizes[max]);
  const wholeBatches = new Set(all.map((one) => one.batch * one.world)).size;
  const hasBatch = max !== "bs" && wholeBatches >= new Set(all.map((one) => one.batch)).size;
  const rowOf = (one) => {
    const sizes = Object.fromEntries(Object.entries(one.sizes).filter(([name]) => name !== max));
    const words = [sizesText({...one, sizes }, hasBatch), ...(max ? one.changes : [])];
    return words.filter(Boolean).join(", ") || (max ? "as it is" : "the global batch");
  };
  const inOrder =
    (keys) => [...new Set(keys)].sort((a, b) => a.localeCompare(b, "en", { numeric: true }));
  const bySize = [...all].sort(
    (a, b) =>
      a.capacity_bytes - b.capacity_bytes || a.gpu.localeCompare(b.gpu) || a.world - b.world);
  const cards = [...new Set(bySize.map(cardsText))];
  const cells = new Map([...all].reverse().map((one) => [`${cardsText(one)}\n${rowOf(one)}`, one]));
  const cell = (one) => {
    if (!one) return element("td.faint", "no verdict");
    const made = gridCell(one, one === options[0] && one.fits);
    if (max && one.verdict !== "oom") made.prepend(element("div", `${max} ${valueOf(one)}`));
    if (!max && one.changes.length) made.append(element("div.small.faint", one.changes.join(" ")));
    return made;
  };
  const heading = (scope, words) => Object.assign(element("th", words), { scope });
  const rows = inOrder(all.map(rowOf));
  return section(
    "grid", "Sizes against cards",
    "Each cell has the best way that was found for it. One with no verdict failed, or could not fit or win.",
    null,
    element(
      "div.wide",
      element(
        "table",
        element("thead", element("tr", heading("col"), rows.map((row) => heading("col", row)))),
        element(
          "tbody",
          cards.map(
            (card) => element(
              "tr", heading("row", card),
              rows.map((row) => cell(cells.get(`${card}\n${row}`)))))))));
}

function optionsSection({ options }) {
  const card = (option, i) => element(
    "article", element("h3", `${i + 1}. ${setUpText(option)}`),
    element(
      "div.row", element(`span.tag.${option.verdict}`, verdictText(option.verdict)),
      element("span.tag", option.confirmed ? "confirmed by a run" : "replayed"),
      element("span.tag", option.changes_results ? "changes the results" : "same results")),
    facts(optionFacts(option)), element("pre", option.command),
    option.edits.map((edit) => element("p", prose(edit))),
    option.effects.map((effect) => element("p", `It changes the results: ${effect}.`)),
    option.note && element("p.faint", option.note));
  const shown =
    options.map((one, i) => (i === 0 || one.unbeaten ? card(one, i) : null)).filter(Boolean);
  if (!shown.length) return null;
  return section(
    "options", "Options", "Those that no other beats, the best first.", null,
    element("div.cards", shown));
}

function failuresSection({ failures }) {
  if (!failures.length) return null;
  return section(
    "failures", "Runs that failed", "Each cost only its own option.", null,
    failures.map(
      (one) => element("article", element("pre", one.trace_command), element("p", one.error))));
}
