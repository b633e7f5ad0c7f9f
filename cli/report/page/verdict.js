// The answer, in a newcomer's words.

function headline({ result, card }) {
  const subject = result.batch ? `Batch ${result.batch}` : "This job";
  const isUnbounded = result.range_bytes[1] === null && !result.oom;
  const verb = {
    fits: "fits",
    close: isUnbounded ? "may or may not fit" : "is a close call",
    oom: "runs out of memory"
  }[result.verdict];
  const unnamed =
    result.capacity_bytes ? `a card of ${sizeText(result.capacity_bytes)}` : "the recorded card";
  return element("h1", `${subject} `, element("strong", verb), ` on ${card.name ?? unnamed}`);
}

function marginSentences({ result, card }, sum) {
  const sentences = [];
  if (result.margin_bytes === null) {
    sentences.push("The recording does not name its card. `--gpu` or `--memory` asks about one.");
  } else {
    const subject = result.ranks.length > 1 ?
      `Rank ${result.rank}, the fullest of ${result.world},` :
      result.devices.length > 1 ? "The fullest device" :
                                  "The job";
    const others = result.taken_bytes ? " with what others take," : "";
    const lent = card.spill_bytes ? ` and ${sizeText(card.spill_bytes)} of the host's` : "";
    sentences.push(
      `${subject} needs ${sum.total}${others} and the card has ${sizeText(result.capacity_bytes)}${
        lent}:`,
      `${marginText(result.margin_bytes)}.`);
  }
  if (result.verdict === "close") {
    sentences.push(
      result.range_bytes[1] === null && !result.oom ?
        "The replay succeeds, but there is no bound to its error." :
        "Within this prediction's error, it could go either way.",
    );
  }
  if (result.oom && result.doubts.some((one) => one.id === "incomplete" && one.more_bytes === null))
    sentences.push("The traced run broke off, so the whole job may lack far more.");
  if (result.spilled_bytes && !result.oom) {
    const spilled = sizeText(result.spilled_bytes);
    sentences.push(`It does not fit the card: ${spilled} spills to host memory, which is slow.`);
  }
  return prose(sentences.join(" "));
}

function coverageRow({ covers, is_full_trace, result: { coverage } }) {
  const { steps_run, steps_passed_over, validation } = coverage;
  const passed =
    steps_passed_over ? ` and ${steps_passed_over.toLocaleString("en")} passed over` : "";
  const seen = `${counted(steps_run, "optimizer step")} traced${passed}, ${
    validation ? "with" : "no"} validation`;
  const isPartial = /\b(only|alone)\b/.test(covers);
  return element(
    "div.row.coverage", element(isPartial ? "span.tag.close" : "span.tag", `covers ${covers}`),
    is_full_trace ? element("span.faint.small", seen) : null);
}

// What keeps a replay that succeeds from being trusted.
function warningCallout({ result, warnings }) {
  const unbounded = result.doubts.filter((one) => one.more_bytes === null);
  const texts = new Set(
    [...warnings, ...unbounded.map(({ text, remedy }) => (remedy ? `${text}; ${remedy}` : text))]);
  if (result.oom || !texts.size) return null;
  return element(
    "div.callout.close",
    [...texts].map((text) => element("p", element("strong", "Beware: "), prose(`${text}.`))));
}

function figure(name, value, note, kind = "div") {
  return element(
    kind, element("dt", name), element("dd.value", value), element("dd.faint.small", note));
}

function sumFigures({ result }, { terms, total }) {
  const [name, note] = result.margin_bytes === null ?
    ["In all", "on the recorded card"] :
    ["Needed", "the least capacity that would do"];
  return element(
    "dl.figures.sum",
    terms.map(
      (one, i) => figure(
        one.name, one.size, one.note,
        !i           ? "div" :
          one.isLess ? "div.minus" :
                       "div.plus")),
    figure(name, total, note, "div.equals"));
}

function otherFigures({ result }) {
  const [low, high] = result.range_bytes;
  const list = [
    figure(
      result.oom ? "nvidia-smi, on a card with no limit" : "nvidia-smi would show",
      sizeText(result.peak_device_bytes),
      `${sizeText(low)} ${high === null ? "or more" : `to ${sizeText(high)}`}`),
    figure(
      "Reserved by PyTorch", sizeText(result.peak_reserved_bytes), "tensors, and all of its cache"),
  ];
  if (result.max_batch !== null) {
    const sure = result.safe_batch ? `${result.safe_batch} is sure to fit` : "none is sure to fit";
    list.push(figure(
      "Largest batch", `${result.max_batch || "none"}`,
      result.max_batch ? sure : "not even 1 fits"));
  }
  if (result.step_ms !== null) {
    const rate = result.tokens_per_second ? `${threeFigures(result.tokens_per_second)} tokens/s, ` :
      result.samples_per_second ? `${threeFigures(result.samples_per_second)} samples/s, ` :
                                  "";
    list.push(figure(
      result.oom ? "A step would take" : "A step takes", durationText(result.step_ms),
      `${rate}bound by ${result.bound}`));
  }
  return element("dl.figures.lesser", list);
}

function failureCallout({ result: { oom, devices, world, rank }, advice, failure_text }, history) {
  if (!oom) return null;
  const when =
    history.phases.some((run) => run.step) ? ` in step ${oom.step}, ${phaseText(oom.phase)}` : "";
  const device = devices.length > 1 ? ` on cuda:${oom.device}` : "";
  const best = advice?.options.find((option) => option.fits);
  return element(
    "div.callout.oom",
    element(
      "p", element("strong", `${world > 1 ? `Rank ${rank}` : "It"} fails${when}${device}`),
      `, asking for ${sizeText(oom.requested_bytes)} with ${sizeText(oom.free_bytes)} free.`),
    facts([
      [
        "Where",
        (oom.operator || oom.module) &&
          [code(oom.operator), oom.module && [" in ", code(oom.module)]]
      ],
      ["Line", oom.source && [code(oom.source), failure_text && element("pre", failure_text)]],
      [
        "Best remedy",
        best && Object.assign(element("a", best.changes.join(" + ")), { href: "#advice" })
      ],
    ]),
  );
}

function verdictSection(report, history) {
  const { verdict } = report.result;
  const sign = Object.assign(element("div.sign", VERDICTS[verdict].sign), { ariaHidden: "true" });
  const sum = memorySum(report);
  const changes = report.what_ifs.map((flag) => element("span.tag", flag));
  return Object.assign(
    element(
      "section",
      element("p.faint.small", report.title),
      element(
        `div.headline.${verdict}`, sign,
        element(
          "div", headline(report), element("p", marginSentences(report, sum)),
          coverageRow(report))),
      changes.length ? element("div.row", element("span.faint", "Predicted with"), changes) : null,
      warningCallout(report),
      sumFigures(report, sum),
      otherFigures(report),
      failureCallout(report, history),
      ),
    { id: "verdict" },
  );
}
