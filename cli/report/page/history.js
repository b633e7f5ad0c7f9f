// Every block of the replay, in the columns that cli/report/blocks_json.cpp writes. A moment is one
// action of the allocator. Each question takes one pass over the columns, so nothing is thinned out
// beforehand, and a zoom reaches single tensors.

const MEANINGS = {
  parameters: "the model's weights",
  buffers: "other state, such as batch norm's statistics",
  optimizer_state: "momentum and the like, for each weight",
  gradients: "one for each weight that is trained",
  weight_casts: "half-precision copies of the weights",
  communication: "for exchanges between GPUs",
  inputs: "the batch, copied to the GPU",
  activations: "results that the backward pass will need",
  kv_cache: "keys and values that attention keeps for later tokens",
  other: "kept beyond a step, or of unknown use",
  temporaries: "freed within their step",
  workspaces: "scratch space for cuDNN and cuBLAS",
};
const CACHE = {
  key: "cache",
  label: "cached, free",
  meaning: "PyTorch holds it, with no tensor in it"
};

// The index of the last of `count` rising values that is at most `value`; -1 if there is none.
function lastUpTo(count, valueAt, value) {
  let [low, high] = [0, count];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (valueAt(middle) <= value) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}

function runningSums(values) {
  const sums = Float64Array.from(values);
  for (let i = 1; i < sums.length; i++) sums[i] += sums[i - 1];
  return sums;
}

class MemoryHistory {
  constructor({ blocks: { timeline, categories, labels }, result, explain }) {
    const { moments, peak, failure, phases, blocks, pieces, reserved } = timeline;
    Object.assign(this, { moments, peak, failure, phases, blocks });
    this.categories = categories.map((one) => ({...one, meaning: MEANINGS[one.key] }));
    this.labels = labels.map(([category, shape, module, operator, source]) => ({
                               category,
                               shape,
                               module,
                               operator,
                               source,
                             }));
    this.from = Int32Array.from(runningSums(pieces.gaps));
    this.until = this.from.map((from, i) => from + pieces.lives[i]);
    this.bytes = Float64Array.from(pieces.bytes);
    this.label = Int32Array.from(pieces.labels);
    this.category = Uint8Array.from(this.label.map((label) => labels[label][0]));

    const changes = new Float64Array(moments + 1);
    for (let i = 0; i < this.bytes.length; i++) {
      changes[this.from[i]] += this.bytes[i];
      changes[this.until[i]] -= this.bytes[i];
    }
    this.allocated = runningSums(changes);
    this.reserved = new Float64Array(moments);
    reserved.forEach(([from, bytes], i) => this.reserved.fill(bytes, from, reserved[i + 1]?.[0]));

    const { context, libraries } = explain.overheads;
    const has =
      [["CUDA itself", 1], ["libraries", libraries], ["other processes", result.taken_bytes]];
    this.outside = {
      key: "outside",
      label: has.filter(([, bytes]) => bytes).map(([name]) => name).join(", "),
      meaning: "outside PyTorch's allocator",
      bytes: context + libraries + result.taken_bytes,
    };
    // A recording that does not say what its tensors are for has them all as "other".
    const used = new Set(this.labels.map((label) => this.categories[label.category]));
    this.used = this.categories.filter((one) => used.has(one));
    if (this.used.length === 1 && this.used[0].key === "other") {
      Object.assign(
        this.used[0],
        { key: "tensors", label: "tensors", meaning: "the recording does not say what for" });
    }
  }

  // A run of moments in at most `count` columns. Each shows its fullest moment, so no spike is
  // lost.
  columns(begin, end, count) {
    const span = end - begin;
    count = Math.min(count, span);
    const edges =
      Int32Array.from({ length: count + 1 }, (_, i) => begin + Math.ceil((i * span) / count));
    const shown = edges.slice(0, count);
    const reserved = new Float64Array(count);
    for (let i = 0; i < count; i++) {
      for (let moment = edges[i]; moment < edges[i + 1]; moment++) {
        if (this.allocated[moment] > this.allocated[shown[i]]) shown[i] = moment;
        if (this.reserved[moment] > reserved[i]) reserved[i] = this.reserved[moment];
      }
    }
    const firstFrom = (moment) => {
      if (moment <= begin) return 0;
      if (moment >= end) return count;
      const column = Math.floor(((moment - begin) * count) / span);
      return shown[column] < moment ? column + 1 : column;
    };
    const changes = this.categories.map(() => new Float64Array(count + 1));
    const { from, until, bytes, category } = this;
    for (let i = 0; i < bytes.length; i++) {
      changes[category[i]][firstFrom(from[i])] += bytes[i];
      changes[category[i]][firstFrom(until[i])] -= bytes[i];
    }
    return { count, edges, shown, reserved, totals: changes.map(runningSums) };
  }

  tensorOf(label, bytes, count = 1) {
    const { category, shape, module, operator, source } = this.labels[label];
    return { category, shape, module, operator, source, bytes, count };
  }

  // Blocks that are alike are given once, with their count. The largest come first.
  aliveAt(moment) {
    const byLabel = new Map();
    const { from, until, bytes, label } = this;
    for (let i = 0; i < bytes.length; i++) {
      if (from[i] > moment || until[i] <= moment) continue;
      let alike = byLabel.get(label[i]);
      if (!alike) byLabel.set(label[i], (alike = this.tensorOf(label[i], 0, 0)));
      alike.bytes += bytes[i];
      alike.count++;
    }
    return [...byLabel.values()].sort((a, b) => b.bytes - a.bytes);
  }

  // The last block that was allocated by then, if any.
  newestAt(moment) {
    const block = lastUpTo(this.blocks, (i) => this.from[i], moment);
    return block < 0 ? null : this.tensorOf(this.label[block], this.bytes[block]);
  }

  placeText(moment) {
    const run = this.phases[lastUpTo(this.phases.length, (i) => this.phases[i].from, moment)];
    if (run?.step) return `step ${run.step}, ${phaseText(run.phase)}`;
    const isEarly = run !== undefined && run === this.phases[0];
    return `moment ${moment.toLocaleString("en")}${isEarly ? `, ${run.phase}` : ""}`;
  }
}

function bytesIn(items) { return items.reduce((sum, one) => sum + one.bytes, 0); }

function phaseText(phase) {
  return { forward: "forward pass", backward: "backward pass" }[phase] ?? phase.replace("-", " ");
}

function tensorRow(history, { category, shape, module, operator, source, bytes, count }) {
  const { key, label } = history.categories[category];
  const what = [count > 1 ? `${count.toLocaleString("en")} × ` : null, code(shape) ?? "block"];
  return element(
    "div.tensor",
    Object.assign(swatch(key), { title: label }),
    element("span.name", what, module ? [" in ", code(module)] : null),
    element("span.number", sizeText(bytes)),
    element("span.faint.small.name", operator || label, source ? [" at ", code(source)] : null),
  );
}
