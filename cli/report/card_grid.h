#pragma once

#include "base/deadline.h"
#include "base/json.h"
#include "cli/question.h"

namespace vramcast::cli {

// The asked scenario on other cards and at other batch sizes.
class CardGrid {
 public:
  // Throws InputError for --grid-gpu and --grid-bs.
  CardGrid(const ReportFlags& flags, Question& question, Simulator& simulator);

  // Predicts each cell. Those that are not begun by the deadline are null.
  [[nodiscard]] Json predicted(const Prediction& asked, Deadline deadline) const;

 private:
  Engine& engine_;
  const Changes& changes_;
  std::vector<std::int64_t> batches_;
  std::vector<Scenario> cards_;  // the smallest first
  std::optional<size_t> asked_card_;
};

}  // namespace vramcast::cli
