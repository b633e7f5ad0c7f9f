#pragma once

#include "analyzer/analysis.h"
#include "gate/baseline.h"

namespace vramcast::gate {

// What a baseline keeps of an analysis.
Figures figures_of(const Analysis& analysis);

// One part of a peak or a step, in the baseline and now.
struct Growth {
  std::string name;
  std::int64_t before = 0, now = 0;

  [[nodiscard]] std::int64_t change() const { return now - before; }
};

// Each has only what grew, and the most first.
std::vector<Growth> grown_amounts(const Amounts& before, const Amounts& now);
std::vector<Growth> grown_modules(const Origins& before, const Origins& now);
// A line that an edit has only moved did not grow. It is named by its present number.
std::vector<Growth> grown_lines(const Origins& before, const Origins& now);

}  // namespace vramcast::gate
