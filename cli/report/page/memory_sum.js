// What the job needs, as a sum that can be checked by eye against the card and the margin.
//
// None of the three peaks will do for that. The margin is the capacity less the smallest capacity
// at which the replay succeeds, and an allocator that is pressed gives back cache which it keeps on
// a larger card. So the need is worked out from the margin, and the cache is what is left of it.
// All terms are in hundredths of one unit, and the cache takes up their rounding.

function memorySum({ result, card }) {
  const { margin_bytes: margin, peak_allocated_bytes: tensors, taken_bytes: taken } = result;
  const room = result.capacity_bytes + card.spill_bytes;
  const need = margin === null ? result.peak_device_bytes + taken : room - margin;
  const [unit, unitName] = need >= 2 ** 30 ? [2 ** 30, "GiB"] : [2 ** 20, "MiB"];
  const rounded = (bytes) => Math.sign(bytes) * Math.round((100 * Math.abs(bytes)) / unit);
  const text = (hundredths) => `${(Math.abs(hundredths) / 100).toFixed(2)} ${unitName}`;

  const outside = result.peak_device_bytes - result.peak_reserved_bytes;
  const terms = [
    { name: "Tensors", note: "allocated at the peak", value: rounded(tensors) },
    {
      name: outside > result.context_bytes ? "CUDA and libraries" : "CUDA itself",
      note: "outside PyTorch's allocator",
      value: rounded(outside),
    },
  ];
  if (taken) terms.push({ name: "Others", note: "other processes", value: rounded(taken) });
  const total = margin === null ?
    rounded(need) :
    rounded(result.capacity_bytes) + rounded(card.spill_bytes) - rounded(margin);
  let rest = total - terms.reduce((sum, term) => sum + term.value, 0);
  if (rest < 0 && need >= tensors + outside + taken) {
    terms[0].value += rest;
    rest = 0;
  }
  terms.splice(1, 0, {...restWords(result, rest), value: rest });
  return {
    terms: terms.map(({ value, ...words }) => ({...words, isLess: value < 0, size: text(value) })),
    total: text(total),
  };
}

function restWords(result, rest) {
  if (rest < 0) return { name: "Workspaces", note: "given up when memory is short" };
  if (result.margin_bytes === null)
    return { name: "Cache", note: "reserved, with no tensor in it" };
  return result.doubts.some((one) => one.id === "memory-fraction") ?
    { name: "Out of reach", note: "fragmentation, and the allocator's limit" } :
    { name: "Fragmentation", note: "cache that cannot be given back" };
}
