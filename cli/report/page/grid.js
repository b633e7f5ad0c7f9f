// Cards against batch sizes.

function gridCell(outcome, isAsked) {
  if (!outcome) return element("td.faint", "not reached");
  const margin = marginText(outcome.margin_bytes);
  const step = outcome.step_ms === null ? null : durationText(outcome.step_ms);
  const cell = element(
    `td.${outcome.verdict}`,
    element("strong", verdictText(outcome.verdict)),
    element(
      "div.small",
      outcome.fits ? sizeText(outcome.peak_device_bytes) + (step ? `, ${step} a step` : "") :
                                                                   margin),
  );
  cell.classList.toggle("asked", isAsked);
  cell.onpointermove = (event) =>
    showTooltip(event, facts([
                  ["Peak on the device", sizeText(outcome.peak_device_bytes)], ["Margin", margin],
                  ["A step", step]
                ]));
  cell.onpointerleave = hideTooltip;
  return cell;
}

function gridSection({ grid, result }) {
  const heading = (scope, ...words) => Object.assign(element("th", words), { scope });
  const row = (card) => element(
    "tr",
    heading(
      "row", card.name ?? "The card asked about",
      element("div.faint.small", sizeText(card.capacity_bytes))),
    card.results.map(
      (outcome, i) => gridCell(outcome, card.is_asked && grid.batches[i] === result.batch)),
  );
  const batches =
    grid.batches.map((batch) => heading("col", batch ? `batch ${batch}` : "as recorded"));
  return section(
    "grid",
    grid.batches.length > 1 ? "Other cards and batch sizes" : "Other cards",
    [
      "Each cell is a replay of its own. One that fits shows its peak; a close one could go either way.",
      grid.timed_out ? prose(" Time ran out before the last; `--time-limit` gives more.") : null,
    ],
    null,
    element(
      batches.length > 1 ? "div.wide" : "div.tiles",
      element(
        "table", element("thead", element("tr", heading("col"), batches)),
        element("tbody", grid.cards.map(row)))),
  );
}
