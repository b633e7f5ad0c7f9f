#include "analyzer/findings/checks.h"

#include <algorithm>
#include <map>

namespace vramcast {

bool matters(const Analysis& analysis, Bytes bytes) {
  constexpr double kLeastShare = 0.03;
  return bytes >= std::max(analysis.peak().times(kLeastShare), mebibytes(1));
}

Bytes total_of(const Analysis& analysis, std::span<const StorageId> storages) {
  Bytes total;
  for (const StorageId storage : storages) total += analysis.history.bytes_of(storage);
  return total;
}

Crowd largest_crowd(const Analysis& analysis, std::span<const StorageId> storages) {
  std::map<int, Bytes> changes;
  for (const StorageId storage : storages) {
    changes[analysis.flow[storage].born] += analysis.history.bytes_of(storage);
    changes[analysis.flow[storage].freed] -= analysis.history.bytes_of(storage);
  }
  Crowd crowd;
  Bytes alive;
  int when = 0;
  for (const auto& [event, change] : changes) {
    if ((alive += change) <= crowd.bytes) continue;
    crowd.bytes = alive;
    when = event;
  }
  std::ranges::copy_if(storages, std::back_inserter(crowd.storages), [&](StorageId storage) {
    return analysis.flow[storage].born <= when && when < analysis.flow[storage].freed;
  });
  return crowd;
}

StorageId largest_of(const Analysis& analysis, std::span<const StorageId> storages) {
  return *std::ranges::max_element(storages, {},
                                   [&](StorageId one) { return analysis.history.bytes_of(one); });
}

MadeAt made_at(const pb::Trace& trace, std::uint32_t stack) {
  std::uint32_t id = stack;
  while (id != 0 && entry(trace.frames(), id).origin() == pb::Frame::PYTORCH) {
    id = entry(trace.frames(), id).caller();
  }
  const pb::Frame& frame = entry(trace.frames(), id);
  const bool is_library = frame.origin() == pb::Frame::LIBRARY;
  const std::string source = source_line(trace, stack);
  return {source, is_library ? frame_line(trace, frame) : source, is_library};
}

MadeAt made_at(const Analysis& analysis, std::span<const StorageId> storages) {
  const pb::Trace& trace = analysis.program.trace();
  std::map<std::uint32_t, Bytes> by_stack;
  for (const StorageId storage : storages) {
    by_stack[analysis.program.origin(analysis.flow[storage].born).stack] +=
        analysis.history.bytes_of(storage);
  }
  std::map<std::string, std::pair<Bytes, MadeAt>> by_line;
  for (const auto& [stack, bytes] : by_stack) {
    const MadeAt line = made_at(trace, stack);
    by_line.try_emplace(line.innermost, Bytes(), line).first->second.first += bytes;
  }
  const auto most =
      std::ranges::max_element(by_line, {}, [](const auto& one) { return one.second.first; });
  return most == by_line.end() ? MadeAt() : most->second.second;
}

std::string shape_of(const Analysis& analysis, StorageId storage) {
  const pb::Tensor* shape = analysis.flow[storage].shape;
  return shape == nullptr ? "a block" : shape_label(analysis.program.trace(), *shape);
}

std::vector<Finding> find_idle_tensors(const Analysis& analysis) {
  FindingList found;
  if (analysis.program.trace().provenance().source() != pb::Provenance::TRACED) return found;
  for (const auto check : {check_growth, check_passes, check_model_copies}) check(analysis, found);
  return found;
}

Findings find_faults(const Analysis& analysis) {
  Findings found = {find_idle_tensors(analysis)};
  if (analysis.program.trace().provenance().source() == pb::Provenance::TRACED) {
    check_operators(analysis, found.list);
    check_saved_twice(analysis, found.list);
    check_strays(analysis, found.list);
    check_data_shapes(analysis, found);
  }
  check_allocator(analysis, found.list);
  std::ranges::stable_sort(found.list, std::greater(), [](const Finding& one) {
    return std::tuple(!one.is_hint, one.id == "growth" || one.id == "data-dependent", one.bytes);
  });
  return found;
}

}  // namespace vramcast
