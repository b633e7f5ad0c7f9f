#include "analyzer/search/between.h"

#include <cmath>

namespace vramcast {

Between::Between(const Space& space, Sketcher& sketcher) : space_(space), sketcher_(sketcher) {
  for (const SetUp& one : space.set_ups) by_place_[{one.line, one.places}] = &one;
}

bool Between::is_long(size_t axis) const {
  constexpr size_t kMostRunInFull = 4;
  return space_.axes[axis].numbers.size() > kMostRunInFull;
}

bool Between::is_post(const SetUp& set_up) const {
  for (size_t axis = 0; axis < set_up.places.size(); ++axis) {
    const size_t last = space_.axes[axis].values.size() - 1;
    const size_t place = set_up.places[axis];
    if (is_long(axis) && place != 0 && place != last / 2 && place != last) return false;
  }
  return true;
}

std::optional<Sketch> Between::sketch_of(const SetUp& set_up, const Way& way) const {
  if (std::optional<Sketch> own = sketcher_.sketch_of(way.job)) return own;
  for (size_t axis = 0; axis < set_up.places.size(); ++axis) {
    if (!is_long(axis)) continue;
    const std::vector<double>& numbers = space_.axes[axis].numbers;
    const auto nearest = [&](int direction) -> std::optional<std::pair<double, Sketch>> {
      std::vector<size_t> places = set_up.places;
      while ((places[axis] += static_cast<size_t>(direction)) < numbers.size()) {
        const auto other = by_place_.find({set_up.line, places});
        if (other == by_place_.end()) continue;
        Job job = other->second->job;
        job.sizes.batch = way.job.sizes.batch;
        job.sizes.global_batch = way.job.sizes.global_batch;
        if (const auto sketch = sketcher_.sketch_of(with_remedies({{}, job}, way.remedies).job)) {
          return std::pair(numbers[places[axis]], *sketch);
        }
      }
      return std::nullopt;
    };
    const auto below = nearest(-1);
    const auto above = below ? nearest(1) : std::nullopt;
    if (!above) continue;
    const double doublings = std::log2(above->first / below->first);
    if (doublings == 0) continue;
    const double along = std::log2(numbers[set_up.places[axis]] / below->first) / doublings;
    // The curve may sag between them, and the more so the farther they are apart.
    constexpr double kSag = 0.8;  // in the middle of two doublings
    const double hope = std::pow(kSag, along * (1 - along) * doublings * doublings);
    const auto mixed = [&](double low, double high) {
      return std::pow(low, 1 - along) * std::pow(high, along) * hope;
    };
    const auto bytes = [&](Bytes Sketch::*part) {
      return Bytes(std::llround(mixed(static_cast<double>((below->second.*part).count()),
                                      static_cast<double>((above->second.*part).count()))));
    };
    return Sketch{bytes(&Sketch::need), bytes(&Sketch::lasting),
                  mixed(below->second.seconds, above->second.seconds)};
  }
  return std::nullopt;
}

}  // namespace vramcast
