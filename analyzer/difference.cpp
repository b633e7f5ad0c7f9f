#include "analyzer/difference.h"

#include <algorithm>
#include <map>

namespace vramcast {

std::vector<Pair> paired(const std::vector<Share>& a, const std::vector<Share>& b) {
  std::map<std::string, Pair> by_name;
  for (const Share& share : a) by_name[share.name].a += share.bytes;
  for (const Share& share : b) by_name[share.name].b += share.bytes;
  std::vector<Pair> pairs;
  pairs.reserve(by_name.size());
  for (const auto& [name, pair] : by_name) pairs.push_back({name, pair.a, pair.b});
  std::ranges::stable_sort(pairs, std::greater(),
                           [](const Pair& pair) { return std::abs(pair.change().count()); });
  return pairs;
}

std::vector<Pair> paired_modules(const std::vector<Share>& a, const std::vector<Share>& b) {
  constexpr size_t kFirstRows = 8;
  constexpr size_t kMostChanged = 24;
  std::vector<Pair> pairs;
  for (size_t levels = kDeepestModule; levels > 0; --levels) {
    pairs = paired(cut_to_levels(a, levels), cut_to_levels(b, levels));
    Bytes shown;
    Bytes all;
    for (size_t i = 0; i < pairs.size(); ++i) {
      all += Bytes(std::abs(pairs[i].change().count()));
      if (i < kFirstRows) shown = all;
    }
    const bool are_few = pairs.size() <= kMostChanged || pairs[kMostChanged].change() == Bytes();
    if (are_few || shown >= all.times(0.8)) break;
  }
  return pairs;
}

std::vector<Share> category_shares(const Breakdown& breakdown) {
  std::vector<Share> shares;
  for (size_t i = 0; i < kCategories; ++i) {
    shares.push_back({kCategoryNames[i].key, breakdown.categories[i]});
  }
  return shares;
}

}  // namespace vramcast
