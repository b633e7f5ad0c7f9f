// The answer, in a newcomer's words, and what it rests on.

function headline({ result, card }) {
  const subject = result.batch ? `Batch ${result.batch}` : "This job";
  const verb = { fits: "fits",
                 close: "is a close call",
                 oom: "runs out of memory" }[result.verdict];
  const unnamed =
    result.capacity_bytes ? `a card of ${sizeText(result.capacity_bytes)}` : "the recorded card";
  return element("h1", `${subject} `, element("strong", verb), ` on ${card.name ?? unnamed}`);
}

function marginSentences({ result, card }) {
  const sentences = [];
  if (result.margin_bytes === null) {
    sentences.push("The recording does not name its card. `--gpu` or `--memory` asks about one.");
  } else {
    const taken =
      result.taken_bytes ? `, of which others take ${sizeText(result.taken_bytes)}` : "";
    const stands = result.margin_bytes < 0 ? "is" : "has";
    sentences.push(`The card has ${sizeText(result.capacity_bytes)}${taken}.`);
    if (card.spill_bytes) sentences.push(`The host lends up to ${sizeText(card.spill_bytes)}.`);
    sentences.push(`The job ${stands} ${marginText(result.margin_bytes)}.`);
  }
  if (result.verdict === "close") {
    sentences.push(
      result.range_bytes[1] === null && !result.oom ?
        "The replay succeeds, but there is no bound to its error: see the assumptions." :
        "Within this prediction's error, it could go either way.",
    );
  }
  const idle = result.assumptions.find((text) => text.startsWith("no-step:"));
  if (idle) sentences.push(`Beware: ${idle.slice("no-step: ".length)}.`);
  if (result.spilled_bytes && !result.oom) {
    const spilled = sizeText(result.spilled_bytes);
    sentences.push(`It does not fit the card: ${spilled} spills to host memory, which is slow.`);
  }
  return prose(sentences.join(" "));
}

function figures({ result }) {
  const figure = (name, value, note) => element(
    "div", element("dt", name), element("dd.value", value), element("dd.faint.small", note));
  const [low, high] = result.range_bytes;
  const list = [
    figure(
      result.oom ? "Peak, on a card with no limit" : "Peak on the device",
      sizeText(result.peak_device_bytes),
      `${sizeText(low)} ${high === null ? "or more" : `to ${sizeText(high)}`}`),
    figure("Reserved", sizeText(result.peak_reserved_bytes), "by PyTorch's allocator"),
    figure("Allocated", sizeText(result.peak_allocated_bytes), "in live tensors"),
  ];
  if (result.max_batch !== null) {
    const sure = result.safe_batch ? `${result.safe_batch} is sure to fit` : "none is sure to fit";
    list.push(figure(
      "Largest batch", `${result.max_batch || "none"}`,
      result.max_batch ? sure : "not even 1 fits"));
  }
  if (result.step_ms !== null) {
    const rate =
      result.samples_per_second ? `${threeFigures(result.samples_per_second)} samples/s, ` : "";
    list.push(figure(
      result.oom ? "A step would take" : "A step takes", durationText(result.step_ms),
      `${rate}bound by ${result.bound}`));
  }
  return element("dl.figures", list);
}

function failureCallout({ result: { oom, devices }, advice }, history) {
  if (!oom) return null;
  const when =
    history.phases.some((run) => run.step) ? ` in step ${oom.step}, ${phaseText(oom.phase)}` : "";
  const device = devices.length > 1 ? ` on cuda:${oom.device}` : "";
  const best = advice?.options.find((option) => option.fits);
  return element(
    "div.callout.oom",
    element(
      "p", element("strong", `It fails${when}${device}`),
      `, asking for ${sizeText(oom.requested_bytes)} with ${sizeText(oom.free_bytes)} free.`),
    facts([
      [
        "Where",
        (oom.operator || oom.module) &&
          [code(oom.operator), oom.module && [" in ", code(oom.module)]]
      ],
      ["Line", code(oom.source)],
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
  const changes = report.what_ifs.map((flag) => element("span.tag", flag));
  return Object.assign(
    element(
      "section",
      element("p.faint.small", report.title),
      element(
        `div.headline.${verdict}`, sign,
        element("div", headline(report), element("p.faint", marginSentences(report)))),
      changes.length ? element("div.row", element("span.faint", "Predicted with"), changes) : null,
      figures(report),
      failureCallout(report, history),
      ),
    { id: "verdict" },
  );
}

function assumptionsSection({ result, left_out, version }) {
  const pair =
    (text) => [text.slice(0, text.indexOf(":")), prose(text.slice(text.indexOf(":") + 2))];
  return section(
    "assumptions",
    "Assumptions",
    `What vramcast ${version} estimated or assumed for this answer.`,
    null,
    facts([["allocator", code(result.alloc_conf)], ...result.assumptions.map(pair)]),
    left_out.length ? element(
                        "div.callout", element("h3", "Left out of this report"),
                        facts(left_out.map(({ part, reason }) => [part, prose(reason)]))) :
                      null,
  );
}
