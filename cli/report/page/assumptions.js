// What the answer rests on, with the doubts that could move it most at the top.

function boundText({ more_bytes: more, less_bytes: less }) {
  if (more === null) return "no bound";
  if (more === less) return more ? `±${sizeText(more)}` : "none";
  return [more && `+${sizeText(more)}`, less && `−${sizeText(less)}`].filter(Boolean).join(", ");
}

function doubtRow(doubt) {
  const { id, text, remedy, more_bytes, less_bytes } = doubt;
  const size = more_bytes === null ? "span.tag.close" :
    more_bytes || less_bytes       ? "strong" :
                                     "span.faint";
  return element(
    "tr", Object.assign(element("th", id), { scope: "row" }),
    element("td.number", element(size, boundText(doubt))),
    element("td.name", prose(text), remedy && element("div.faint.small", prose(remedy))));
}

function assumptionsSection({ result, left_out, version }) {
  const size = (one) => Math.max(one.more_bytes ?? Number.MAX_SAFE_INTEGER, one.less_bytes);
  const doubts = [...result.doubts].sort((a, b) => size(b) - size(a));
  const leftOut = facts(left_out.map(({ part, reason }) => [part, prose(reason)]));
  return section(
    "assumptions",
    "Assumptions",
    `What vramcast ${
      version} estimated or assumed, and how far each could move the memory needed. ` +
      "A job fits only if it has room for all of them together.",
    null,
    listTable(["Doubt", "Could move", "Why, and what would remove it"], [1], doubts.map(doubtRow)),
    result.alloc_conf ? element("p", "The allocator starts with ", code(result.alloc_conf)) : null,
    left_out.length ? element("div.callout", element("h3", "Left out of this report"), leftOut) :
                      null,
  );
}
