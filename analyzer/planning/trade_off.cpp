#include "analyzer/planning/trade_off.h"

#include <algorithm>
#include <bit>
#include <limits>

namespace vramcast {

TradeOff::TradeOff(std::span<const Bytes> peaks, std::vector<Candidate> candidates)
    : candidates_(std::move(candidates)), fronts_(peaks.size()) {
  // Of peaks that are closer than this share of the highest, only the cheapest is kept.
  constexpr std::int64_t kResolution = 4096;
  constexpr double kNever = std::numeric_limits<double>::infinity();
  const Bytes highest = std::ranges::max(peaks);
  const int shift = std::bit_width(static_cast<std::uint64_t>(highest.count() / kResolution));
  std::vector<Choice> best((highest.count() >> shift) + 1);

  fronts_.back() = {{{peaks.back()}}};
  auto candidate = static_cast<int>(candidates_.size());
  for (int slice = static_cast<int>(peaks.size()) - 2; slice >= 0; --slice) {
    std::ranges::fill(best, Choice{{Bytes(), kNever}});
    const auto extend = [&](int id, const Candidate& run) {
      const std::vector<Choice>& rest = fronts_[run.last];
      for (int i = 0; i < std::ssize(rest); ++i) {
        const Choice choice = {
            {std::max(run.peak, rest[i].peak - run.saving), rest[i].seconds + run.seconds}, id, i};
        if (choice.peak > highest) return;
        Choice& known = best[choice.peak.count() >> shift];
        if (choice.seconds < known.seconds) known = choice;
        // Past this, more time buys nothing.
        if (choice.peak == run.peak) return;
      }
    };
    extend(-1, {.last = slice + 1, .peak = peaks[slice]});
    for (; candidate > 0 && candidates_[candidate - 1].first == slice; --candidate) {
      extend(candidate - 1, candidates_[candidate - 1]);
    }
    std::vector<Choice>& front = fronts_[slice];
    for (const Choice& choice : best) {
      if (choice.seconds < (front.empty() ? kNever : front.back().seconds)) front.push_back(choice);
    }
    std::ranges::reverse(front);
  }
}

std::vector<const Candidate*> TradeOff::runs(size_t point) const {
  std::vector<const Candidate*> chosen;
  for (size_t slice = 0; slice + 1 < fronts_.size();) {
    const Choice& choice = fronts_[slice][point];
    if (choice.candidate >= 0) chosen.push_back(&candidates_[choice.candidate]);
    slice = choice.candidate >= 0 ? chosen.back()->last : slice + 1;
    point = choice.rest;
  }
  return chosen;
}

}  // namespace vramcast
