// A job on several GPUs: each kind of rank, or else each device of its one process.

// To follow the description of a section that takes one rank apart.
function drawnRankText({ result, drawn_rank }) {
  if (result.ranks.length < 2) return null;
  return drawn_rank === result.rank ?
    ` This is rank ${drawn_rank}, the fullest.` :
    ` This is rank ${drawn_rank}, which was the fullest as traced; the verdict is for rank ${
      result.rank}.`;
}

function deviceBar(peaks, capacity, widest) {
  const { peak_allocated_bytes: allocated, peak_reserved_bytes: reserved } = peaks;
  const share = (bytes) => `${(100 * bytes) / widest}%`;
  const part = (key, bytes) => {
    const made = painted(element("span"), key);
    made.style.width = share(bytes);
    return made;
  };
  const limit = capacity && capacity <= widest ? element("span.limit") : null;
  if (limit) limit.style.left = share(capacity);
  return element(
    "div.gauge", part("outside", peaks.peak_device_bytes - reserved), part("tensors", allocated),
    part("cache", reserved - allocated), limit);
}

function ranksSection({ result, rank_names }) {
  const { ranks, devices, world, capacity_bytes: capacity } = result;
  const hasRanks = ranks.length > 1;
  if (!hasRanks && devices.length < 2) return null;
  const all = hasRanks ? ranks : devices;
  const fullest = Math.max(...all.map((one) => one.peak_device_bytes));
  const showsCard = capacity !== null && capacity < 3 * fullest;
  const widest = Math.max(fullest, showsCard ? capacity : 0);
  const row = (one, i) => element(
    "tr",
    Object.assign(element("th", hasRanks ? rank_names[i] : `cuda:${one.device}`), { scope: "row" }),
    hasRanks ? element("td", element(`span.tag.${one.verdict}`, verdictText(one.verdict))) : null,
    [one.peak_allocated_bytes, one.peak_reserved_bytes, one.peak_device_bytes].map(
      (bytes) => element("td.number", sizeText(bytes))),
    element("td.rest", deviceBar(one, capacity, widest)));
  const names = hasRanks ? ["Ranks", "Verdict"] : ["Device"];
  const about = [
    hasRanks ? `The ${world} ranks are of ${ranks.length} kinds.` : null,
    " The verdict is for the fullest GPU.",
    result.oom ? " Peaks that do not fit are those of a card with no limit." : null,
    showsCard ? " The dashed line is the card's capacity." : null,
  ];
  const layers = [
    { key: "outside", label: "CUDA and libraries", meaning: "outside PyTorch's allocator" },
    { key: "tensors", label: "tensors", meaning: "allocated at the peak" }, CACHE
  ];
  return section(
    "ranks", hasRanks ? "Each kind of rank" : "Each device", about, null,
    listTable(
      [...names, "Allocated", "Reserved", "On the device", ""],
      [0, 1, 2].map((i) => names.length + i), all.map(row)),
    legend(layers));
}
