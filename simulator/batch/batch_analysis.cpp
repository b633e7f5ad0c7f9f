#include "simulator/batch/batch_analysis.h"

#include <algorithm>

namespace vramcast {

BatchAnalysis::BatchAnalysis(const Program& program)
    : program_(program),
      batch_(program.trace().provenance().batch()),
      spread_(program, batch_ == 1),
      is_data_set_(program.allocations().size()),
      growth_(program.allocations().size()) {
  if (batch_ == 0) return;
  const BatchSeeds seeds = find_batch_seeds(program);
  if (plant(seeds.sure)) spread_.spread();
  axes_.settle();
  if (plant(seeds.likely)) spread_.spread();
  if (found_batch_) settle_growth();
}

// Whether any of them was new.
bool BatchAnalysis::plant(const std::vector<BatchSeed>& seeds) {
  bool planted = false;
  for (const auto& [input, batch] : seeds) {
    if (axes_.axis_count(input.storage) > 0 || !axes_.mark(input, batch)) continue;
    found_batch_ = planted = true;
    const Allocation& whole = program_.allocation(input.storage);
    const Bytes span(input.tensor->strides(0) * input.tensor->sizes(0) *
                     input.tensor->element_bytes());
    const int last_event = std::min(whole.free_event, program_.trace().events_size() - 1);
    is_data_set_[index_of(input.storage)] =
        batch.dimension == 0 && whole.bytes > span &&
        program_.place(last_event).step > program_.place(whole.event).step + 1;
  }
  return planted;
}

void BatchAnalysis::settle_growth() {
  for (size_t storage = 1; storage < growth_.size(); ++storage) {
    const auto id = static_cast<StorageId>(storage);
    if (axes_.is_fixed(id) || is_data_set_[storage]) continue;
    const int axis_count = axes_.axis_count(id);
    const std::uint32_t like =
        program_.trace().events(program_.allocation(id).event).allocate().like();
    if (axis_count > 0) {
      growth_[storage] = {axis_count, !axes_.is_settled(id)};
    } else {
      growth_[storage] = like != 0 ? growth_[like] : guess_growth(id);
    }
  }
}

// Made from the batch, by a call whose rules do not say that the batch is summed away: from a
// single sample, in a loop over them; by an operator that has no rule; or from another such.
bool BatchAnalysis::lost_the_batch(CallId producer) const {
  const bool has_rule = spread_.has_rule(producer);
  const Call& call = program_.call(producer);
  return std::ranges::any_of(program_.tensors(call.begin->arguments()), [&](const TensorUse& use) {
    if (axes_.axis_count(use.storage) == 0) return growth_[index_of(use.storage)].descends;
    return (call.launches && !has_rule) || axes_.dimensions(use).empty();
  });
}

BatchAnalysis::Growth BatchAnalysis::guess_growth(StorageId storage) const {
  const Allocation& allocation = program_.allocation(storage);
  const pb::Phase phase = program_.place(allocation.event).phase;
  const CallId producer = program_.producer(storage);
  const pb::Tensor* tensor = spread_.shape_of(storage);
  if (phase == pb::OPTIMIZER) return {};
  if (tensor == nullptr) {
    // Scratch for a sort or a scan, or a buffer of compiled code, which allocates out of sight.
    const bool is_scratch = allocation.free_event < program_.call(producer).end_event &&
                            program_.call(producer).op->kind() == pb::Operator::DISPATCHED;
    if (is_scratch) return takes_batch(program_.call(producer)) ? Growth{1, true} : Growth{};
    return {phase != pb::SETUP && allocation.bytes.count() % batch_ == 0 ? 1 : 0, true};
  }
  const std::int64_t elements = element_count(*tensor);
  if (elements > 1 && !spread_.is_parameter_size(elements) && lost_the_batch(producer)) {
    return {.degree = 1, .guess = true, .descends = true};
  }
  // Not tied to anything that holds the batch, yet it starts with the batch's size.
  const bool looks_batched = batch_ > 1 && tensor->sizes_size() > 0 && tensor->sizes(0) == batch_;
  return looks_batched ? Growth{1, true} : Growth{};
}

}  // namespace vramcast
