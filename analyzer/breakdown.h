#pragma once

#include <string>
#include <vector>

#include "analyzer/analysis.h"

namespace vramcast {

struct Share {
  std::string name;  // empty: not known
  Bytes bytes;
  std::int64_t tensors = 0;
};

// One block, in words. What is not known is empty.
struct BlockLabel {
  Bytes bytes;
  Category category = Category::kOther;
  std::string shape;   // as traced
  std::string module;  // its path
  std::string op, source;
};

BlockLabel label_of(const Analysis& analysis, const HeldBlock& block, int event);

// Who keeps a block alive at an event.
std::string holder_of(const Analysis& analysis, const HeldBlock& block, int event);

// Some blocks, four ways. Each adds up to the total, and the lists have the largest first.
struct Breakdown {
  Bytes total;
  ByCategory<Bytes> categories;
  std::vector<Share> modules, operators, lines;
};

Breakdown break_down(const Analysis& analysis, std::span<const HeldBlock> blocks, int event);

std::vector<HeldBlock> blocks_at(const MemoryHistory& history, MomentId moment);

// Modules gathered into those whose paths have at most so many parts.
std::vector<Share> cut_to_levels(const std::vector<Share>& modules, size_t levels);
inline constexpr size_t kDeepestModule = 16;

// Modules gathered into the ones around them, as few levels up as leaves at most `rows`.
std::vector<Share> rolled_up(const std::vector<Share>& modules, size_t rows);

}  // namespace vramcast
