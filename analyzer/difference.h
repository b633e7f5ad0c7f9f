#pragma once

#include "analyzer/breakdown.h"

namespace vramcast {

struct Pair {
  std::string name;
  Bytes a, b;

  [[nodiscard]] Bytes change() const { return b - a; }
};

// Every name that either has, with the largest change, up or down, first.
std::vector<Pair> paired(const std::vector<Share>& a, const std::vector<Share>& b);

// The same, gathered into the modules around them until few have changed, or a few hold most of the
// change.
std::vector<Pair> paired_modules(const std::vector<Share>& a, const std::vector<Share>& b);

// All of them, by their keys, in their usual order.
std::vector<Share> category_shares(const Breakdown& breakdown);

}  // namespace vramcast
