#include "simulator/laws/activations.h"

#include <set>

#include "program/storages.h"

namespace vramcast {

std::vector<bool> find_activations(const Program& program) {
  std::set<std::int64_t> weight_sizes;
  for (const Declaration& one : program.declarations()) {
    if (one.kind == pb::Role::PARAMETER) weight_sizes.insert(element_count(*one.tensor.tensor));
  }
  std::vector<bool> found(program.allocations().size());
  const std::vector<int>& ends = program.step_ends();
  const int second_step_end = ends.size() < 2 ? 0 : ends[1];
  bool has_begun = false;
  for (const StorageId id : program.storages().ids()) {
    const StorageFacts& facts = program.storages()[id];
    const Place& place = program.place(facts.born);
    const bool is_like_weight = facts.shape != nullptr && facts.shape->sizes_size() != 3 &&
                                !facts.role && weight_sizes.contains(element_count(*facts.shape)) &&
                                (facts.is_cached_cast() || place.phase != pb::FORWARD);
    const bool is_workspace = !facts.is_operand && place.call != CallId::kNone &&
                              !program.call(place.call).is(Trait::kOfAttention) &&
                              !program.call(place.call).is(Trait::kCompiled);
    // A first pass that calls no module counts as set-up.
    const bool is_brief = program.allocation(id).free_event < second_step_end;
    has_begun = has_begun || (is_brief && facts.is_unpacked);
    const bool is_set_up = place.phase == pb::SETUP && !(has_begun && is_brief);
    found[index_of(id)] = !facts.is_state() && !is_like_weight && !is_workspace && !is_set_up &&
                          place.phase != pb::OPTIMIZER;
  }
  return found;
}

std::vector<Bytes> traced_sizes(const Program& program) {
  std::vector<Bytes> sizes;
  sizes.reserve(program.allocations().size());
  for (const Allocation& one : program.allocations()) sizes.push_back(one.bytes);
  return sizes;
}

Bytes largest_chosen(std::span<const Bytes> sizes, const std::vector<bool>& chosen) {
  Bytes largest;
  for (size_t id = 0; id < sizes.size(); ++id) {
    if (chosen[id]) largest = std::max(largest, sizes[id]);
  }
  return largest;
}

Bytes most_at_once(const Program& program, std::span<const Bytes> sizes,
                   const std::vector<bool>& chosen, int end) {
  return most_at_once(program, end, [&](size_t id) { return chosen[id] ? sizes[id] : Bytes(); });
}

}  // namespace vramcast
