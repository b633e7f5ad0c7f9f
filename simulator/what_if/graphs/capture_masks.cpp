#include "simulator/what_if/graphs/capture_masks.h"

namespace vramcast {

bool CaptureMasks::skips(int event) {
  const pb::Trace& trace = program_.trace();
  const pb::Frame& innermost = entry(trace.frames(), program_.origin(event).stack);
  const bool looks =
      entry(trace.strings(), innermost.file()).ends_with("transformers/masking_utils.py");
  are_written_ |= looks;
  return looks;
}

std::vector<NewStorage> CaptureMasks::follow(int event) {
  const pb::Event& old = program_.trace().events(event);
  if (const auto node = saved_.extract(StorageId{old.free()})) {
    for (const NewStorage one : node.mapped()) out_.free(one);
  }
  const Call& call = program_.call(program_.place(event).call);
  if (!are_written_ || !old.has_operator_end() || !call.is(Trait::kFusedAttention)) return {};
  const std::vector<TensorUse> inputs = program_.tensors(call.begin->arguments());
  const auto has_heads = [](const TensorUse& use) {
    return use.tensor->sizes_size() == 4 && element_count(*use.tensor) > 0;
  };
  if (inputs.size() != 3 || !std::ranges::all_of(inputs, has_heads) ||
      call.results->storages_size() < 2)
    return {};

  const pb::Tensor& query = *inputs[0].tensor;
  const pb::Tensor& key = *inputs[1].tensor;
  std::vector<NewStorage> made;
  const auto add = [&](std::int64_t count, std::int64_t times) {
    const Bytes bytes = Bytes(count).times(static_cast<double>(times)).times(query.element_bytes());
    if (bytes > Bytes()) made.push_back(out_.allocate(bytes, out_.bound(inputs[0].storage)));
  };
  add(query.sizes(0) * query.sizes(2), key.sizes(2));
  for (const TensorUse& shared : {inputs[1], inputs[2]})
    add(element_count(*shared.tensor), query.sizes(1) / key.sizes(1) - 1);
  if (const StorageId log_sum{call.results->storages(1)}; log_sum != StorageId::kNone) {
    return saved_[log_sum] = made;
  }
  for (const NewStorage one : made) out_.free(one);
  return made;
}

}  // namespace vramcast
