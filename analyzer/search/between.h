#pragma once

// Sketches for a value of --over that has no run, from the nearest values on each side that have.
// So of a long list of numbers, only the ends, the middle and those near the best are run.

#include "analyzer/search/sketch.h"
#include "analyzer/search/ways.h"

namespace vramcast {

class Between {
 public:
  Between(const Space& space, Sketcher& sketcher);

  // Its own sketch, if it has one.
  [[nodiscard]] std::optional<Sketch> sketch_of(const SetUp& set_up, const Way& way) const;

  // Whether it is among those that others are sketched from.
  [[nodiscard]] bool is_post(const SetUp& set_up) const;

 private:
  [[nodiscard]] bool is_long(size_t axis) const;

  const Space& space_;
  Sketcher& sketcher_;
  std::map<std::pair<size_t, std::vector<size_t>>, const SetUp*> by_place_;
};

}  // namespace vramcast
