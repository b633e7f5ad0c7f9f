// The allocator's segments at the peak, laid end to end in rows, as a disk's map is.

const SEGMENT_ROWS = 10;
const SEGMENT_ROW_HEIGHT = 24;

// Every block and every gap, each with its `start` along the whole. The largest segment is first.
function stretchesOf(segments) {
  const stretches = [];
  let start = 0;
  for (const segment of [...segments].sort((a, b) => b.bytes - a.bytes)) {
    let filled = 0;
    const add = (bytes, label) => {
      if (bytes > 0)
        stretches.push({ start: start + filled, bytes, label, segment, isFirst: filled === 0 });
      filled += bytes;
    };
    for (const [offset, bytes, label] of segment.blocks) {
      add(offset - filled, null);
      add(bytes, label);
    }
    add(segment.bytes - filled, null);
    start += segment.bytes;
  }
  return stretches;
}

function drawSegments(surface, history, stretches, whole) {
  const scale = (SEGMENT_ROWS * surface.width) / whole;
  const height = SEGMENT_ROW_HEIGHT - 5;
  const paint = (key, begin, end, opacity) => {
    for (let row = Math.floor(begin / surface.width); row * surface.width < end; row++) {
      surface.box(
        key, begin - row * surface.width, row * SEGMENT_ROW_HEIGHT, end - begin, height, opacity);
    }
  };
  for (const { start, bytes, label, segment, isFirst } of stretches) {
    const [begin, end] = [Math.round(start * scale), Math.round((start + bytes) * scale)];
    const key = label === null ? CACHE.key : history.categories[history.labels[label].category].key;
    if (end > begin) paint(key, begin, end);
    if (isFirst && start > 0 && segment.bytes * scale > 8) paint("card", begin - 3, begin);
    else if (!isFirst && end - begin > 4) paint("card", begin, begin + 1, 0.55);
  }
}

function segmentsSection({ blocks: { segments } }, history) {
  if (!segments.length) return null;
  const stretches = stretchesOf(segments);
  const whole = bytesIn(segments);
  const gaps = stretches.filter((one) => one.label === null);
  const largest = gaps.reduce((most, gap) => Math.max(most, gap.bytes), 0);
  const inPools = bytesIn(segments.filter((segment) => segment.is_private));

  const surface =
    new Surface("The allocator's segments", () => drawSegments(surface, history, stretches, whole));
  surface.canvas.style.height = `${SEGMENT_ROWS * SEGMENT_ROW_HEIGHT - 5}px`;
  surface.canvas.onpointermove = (event) => {
    const along = Math.floor(event.offsetY / SEGMENT_ROW_HEIGHT) + event.offsetX / surface.width;
    const index =
      lastUpTo(stretches.length, (i) => stretches[i].start, (along * whole) / SEGMENT_ROWS);
    const { bytes, label, segment } = stretches[Math.max(index, 0)];
    const used = segment.blocks.reduce((sum, block) => sum + block[1], 0);
    const share = percentText(used, segment.bytes);
    const pool = segment.is_private ? ", in a private pool" : "";
    showTooltip(
      event,
      label === null ? element("strong", `${sizeText(bytes)} free`) :
                       tensorRow(history, history.tensorOf(label, bytes)),
      element("div.faint", `In a segment of ${sizeText(segment.bytes)}, ${share} full${pool}`),
    );
  };
  const present =
    new Set(stretches.map(({ label }) => history.categories[history.labels[label]?.category]));
  return section(
    "segments",
    "The allocator's segments at the peak",
    "PyTorch takes memory from the card in segments, and cuts tensors out of them. A new tensor needs one gap " +
      "that is large enough, so many small gaps are wasted: that is fragmentation.",
    null,
    element(
      "p", element("strong", `${counted(segments.length, "segment")}, ${sizeText(whole)} in all. `),
      `${sizeText(bytesIn(gaps))} is free, in ${counted(gaps.length, "gap")}`,
      largest ? `; the largest is ${sizeText(largest)}.` : ".",
      inPools ? ` ${sizeText(inPools)} is in the private pools of CUDA graphs or MemPools.` : null),
    surface.canvas,
    legend([...history.used.filter((one) => present.has(one)), CACHE]),
  );
}
