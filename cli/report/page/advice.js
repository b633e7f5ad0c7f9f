// What looks wrong, what to do about it, and what recomputing would cost.

function findingCard(finding, isHint) {
  const { id, bytes, source, source_text, keeper, kept_at, kept_at_text, text, remedy } = finding;
  return element(
    "article",
    element(
      "div.row", element("h3", id), isHint ? element("span.tag", "a hint") : null,
      element("span.tag.close", sizeText(bytes))),
    source && element("div.faint", code(source)),
    source_text && element("pre", source_text),
    keeper &&
      element(
        "div.faint", prose(`Kept by ${keeper}`),
        kept_at && [" at ", kept_at === source ? "that line" : code(kept_at)]),
    kept_at !== source && kept_at_text ? element("pre", kept_at_text) : null,
    element("p", prose(text)),
    element("p", element("strong", "What to do: "), prose(remedy)),
  );
}

function findingsSection({ explain: { findings, hints }, is_full_trace }) {
  const cards = [
    ...findings.map((one) => findingCard(one, false)), ...hints.map((one) => findingCard(one, true))
  ];
  if (!cards.length && !is_full_trace) return null;
  const about = findings.length ? "Memory that the program may not mean to use." :
    hints.length ? "Nothing looks like a mistake, but the program could do with less." :
                   "Nothing looks wrong in how the program uses its memory.";
  return section("findings", "Findings", about, null, cards);
}

function optionCard(option, number, now) {
  const isComparable =
    option.step_ms !== null && now.step_ms !== null && option.batch === now.batch;
  const change = 100 * (option.step_ms / now.step_ms - 1);
  const cost = isComparable && Math.abs(change) >= 0.05 ?
    ` (${change < 0 ? "−" : "+"}${Math.abs(change).toFixed(1)}%)` :
    "";
  const step = option.step_ms === null ? "" : `, ${durationText(option.step_ms)} a step${cost}`;
  const peak = sizeText(option.peak_device_bytes);
  return element(
    "article",
    element("h3", `${number}. ${option.changes.join(" + ")}`),
    element(
      "div.row", element(`span.tag.${option.verdict}`, verdictText(option.verdict)),
      element("span.tag", option.changes_results ? "changes the results" : "same results"),
      option.needs_hardware ? element("span.tag", "other hardware") : null),
    element("p.faint", `${peak} on the device, ${marginText(option.margin_bytes)}${step}`),
    option.edits.map((edit) => element("p", prose(edit))),
    option.effects.map((effect) => element("p", `It changes the results: ${effect}.`)),
    option.layers.length ? element(
                             "details", element("summary", "Which layers"),
                             facts(option.layers.map(
                               (run) =>
                                 [run.layers,
                                  `${run.do}: saves ${sizeText(run.saved_bytes)}, costs ${
                                    durationText(run.added_ms)}`]))) :
                           null,
    option.code &&
      element(
        "details", element("summary", "Or as code, with no file"), element("pre", option.code)),
  );
}

function saveFile(name, bytes) {
  const href =
    URL.createObjectURL(new Blob([Uint8Array.from(bytes)], { type: "application/json" }));
  Object.assign(element("a"), { href, download: name }).click();
}

function planCallout({ bytes, changes, call, needs }) {
  const save = button("Save plan.json", () => saveFile("plan.json", bytes));
  save.classList.add("main");
  return element(
    "div.callout.fits",
    element(
      "div.heading",
      element(
        "div", element("h3", `The plan: ${changes}`),
        element(
          "p", prose(`Put the file in the folder that your program runs in, and call ${call}.`))),
      save),
    needs.map((edit) => element("p", "It fits only with this too: ", prose(edit))));
}

function untriedCallout(untried) {
  const words = ({ edit, effect, lacks, failure }) => failure ? `With it, ${failure}` : [
    edit, effect && `It changes the results: ${effect}.`, lacks && `It needs the package ${lacks}.`
  ].filter(Boolean).join(" ");
  return element(
    "div.callout.untried", element("h3", "Not tried"),
    element(
      "p.faint",
      prose("These need the program to be run again, which `vramcast advise --retrace` does.")),
    facts(untried.map((one) => [code(one.change), prose(words(one))])));
}

function adviceSection({ advice, plan, result, card }) {
  if (!advice) return null;
  const { now, options, untried, obstacle, lower_bound, timed_out } = advice;
  if (now.fits) return section("advice", "Advice", "It fits, so nothing needs to change.");
  const keeps = options.some((one) => one.fits && !one.needs_hardware && one.batch === now.batch);
  const isHopeless = !keeps && lower_bound?.bytes > card.room_bytes;
  const showsCache = options.some(
    (one) => one.fits && one.gpu === now.gpu &&
      one.peak_device_bytes + one.margin_bytes > 1.01 * result.capacity_bytes);
  const about = [
    keeps ? "What was replayed, the best first." :
            "Nothing that was tried makes this batch fit this card for sure.",
    isHopeless ? ` Whatever is recomputed, ${sizeText(lower_bound.bytes)} stays allocated.` : null,
    obstacle && prose(` ${obstacle}`),
    timed_out ? prose(" Time ran out, so these are the best so far; `--time-limit` gives more.") :
                null,
  ];
  return section(
    "advice", "Advice", about, null, plan && planCallout(plan),
    element("div.cards", options.map((option, i) => optionCard(option, i + 1, now))),
    showsCache ?
      element(
        "p.faint.small",
        "What is on the device includes cache that the allocator gives back when it must, so more " +
          "can be to spare than looks free.") :
      null,
    untried.length ? untriedCallout(untried) : null);
}

function drawCurve(surface, curve, room) {
  const [left, right, top, bottom] = [62, surface.width - 24, 30, surface.height - 42];
  const peaks = curve.map((point) => point.peak_allocated_bytes);
  const [lowest, highest] = [Math.min(...peaks, room > 0 ? room : Infinity), Math.max(...peaks)];
  // From zero, plans that save a few percent would be one heap of dots.
  const padding = 0.08 * (highest - lowest) || 0.06 * highest;
  const [leastBytes, mostBytes] = [Math.max(0, lowest - padding), highest + padding];
  const mostMs = 1.08 * curve.at(-1).added_ms || 1;
  const x = (bytes) => left + ((bytes - leastBytes) / (mostBytes - leastBytes)) * (right - left);
  const y = (ms) => bottom - (ms / mostMs) * (bottom - top);
  for (const ms of ticks(mostMs, 5)) {
    surface.box("rule", left, Math.round(y(ms)), right - left, 1);
    surface.text("faint", ms ? `${ms} ms` : "0", left - 8, y(ms), "right");
  }
  const count = ((surface.width / 110) * mostBytes) / (mostBytes - leastBytes);
  for (const [bytes, words] of sizeTicks(mostBytes, Math.min(count, 1e4))) {
    if (bytes >= leastBytes) surface.text("faint", words, x(bytes), bottom + 15, "center");
  }
  surface.text("faint", "added to a step", 0, 8);
  surface.text("faint", "peak allocated", (left + right) / 2, bottom + 34, "center");
  if (room > 0 && room < mostBytes) {
    surface.box("oom-wash", x(room), top, right - x(room), bottom - top, 0.6);
    surface.line("text", [[x(room), top], [x(room), bottom]], { width: 1.5, dashes: [6, 4] });
    surface.flag("text", `the card leaves PyTorch ${sizeText(room)}`, x(room), top - 10, left + 40);
  }
  const points = curve.map((point) => [x(point.peak_allocated_bytes), y(point.added_ms)]);
  surface.line("fits", points, { width: 2 });
  for (const point of points) surface.dot("fits", ...point, 3);
  surface.flag("fits", "nothing recomputed", points[0][0], points[0][1] - 20);
  return points;
}

function curveSection({ advice, card }) {
  if (!(advice?.curve.length > 1)) return null;
  const { curve, now, lower_bound } = advice;
  let points = [];
  const surface = new Surface(
    "Peak memory against time added to a step",
    () => (points = drawCurve(surface, curve, card.room_bytes)));
  surface.canvas.onpointermove = (event) => {
    const distances = points.map(([x, y]) => Math.hypot(x - event.offsetX, y - event.offsetY));
    const { peak_allocated_bytes, added_ms } = curve[distances.indexOf(Math.min(...distances))];
    const share = now.step_ms ? ` (${percentText(added_ms, now.step_ms)})` : "";
    showTooltip(event, facts([
                  ["Peak allocated", sizeText(peak_allocated_bytes)],
                  ["Added to a step", durationText(added_ms) + share]
                ]));
  };
  return section(
    "curve",
    "Trading time for memory",
    "Recomputing activations in the backward pass, instead of keeping them, saves memory and takes time. Each point " +
      "is the quickest plan for that peak, as the planner reckons it. Workspaces and fragmentation come on top.",
    null,
    surface.canvas,
    lower_bound &&
      element("p.faint.small", `No plan can get below ${sizeText(lower_bound.bytes)} allocated.`),
  );
}
