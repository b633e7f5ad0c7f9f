#pragma once

// The storages that a pass makes of its input, as opposed to the weights and all that is shaped by
// them. Two runs of a program are compared by these, since at a small batch the weights would hide
// any difference.

#include <span>
#include <vector>

#include "program/program.h"

namespace vramcast {

// By storage. Workspaces of matrix products and convolutions are none.
std::vector<bool> find_activations(const Program& program);

std::vector<Bytes> traced_sizes(const Program& program);

Bytes largest_chosen(std::span<const Bytes> sizes, const std::vector<bool>& chosen);

// The most that is alive together before the event `end`, if each storage has `size(its index)`.
template <typename Size>
Bytes most_at_once(const Program& program, int end, Size size) {
  const std::vector<int>& frees = program.events_of(pb::Event::kFree);
  auto free = frees.begin();
  Bytes alive;
  Bytes most;
  for (size_t id = 1; id < program.allocations().size(); ++id) {
    const int event = program.allocations()[id].event;
    if (event >= end || most >= kLargestSize) break;
    for (; free != frees.end() && *free < event; ++free) {
      alive += -size(size_t{program.trace().events(*free).free()});
    }
    most = std::max(most, alive += size(id));
  }
  return std::min(most, kLargestSize);
}

template <typename Size>
Bytes most_at_once(const Program& program, Size size) {
  return most_at_once(program, program.trace().events_size(), size);
}

// The same, of the storages that are `chosen`.
Bytes most_at_once(const Program& program, std::span<const Bytes> sizes,
                   const std::vector<bool>& chosen, int end);

}  // namespace vramcast
