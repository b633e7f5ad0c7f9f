#include <algorithm>

#include "analyzer/search/merit.h"
#include "simulator/catalogue/card_kinds.h"

namespace vramcast {

std::vector<std::string> obstacles_to(const Searching& searching, const Choice& nearest) {
  const Prediction& prediction = nearest.prediction;
  const std::string what = describe(searching.space, nearest);
  std::vector<std::string> lines;
  if (has_room(prediction) && prediction.verdict != Verdict::kOom) {
    for (const Doubt& one : prediction.doubts) {
      if (one.has_bound()) continue;
      lines.push_back(
          fmt::format("{} has room, but is not sure to fit: {}.", what, one.sentence()));
    }
    if (!lines.empty()) return lines;
  }
  const Bytes lack = -spare_of(prediction);
  lines.push_back(lack > Bytes() ? fmt::format("The nearest is {}, which lacks {} to fit for sure.",
                                               what, to_string(lack))
                                 : fmt::format("The nearest is {}.", what));
  const std::optional<Estimate> estimate = searching.evidence.estimate(nearest.job);
  if (!estimate || has_passed(searching.deadline)) return lines;
  const Analysis analysis(searching.evidence.predictor_of(estimate->source, nearest.job),
                          searching.evidence.scenario_of(estimate->source, nearest.job));
  lines.push_back(floor_text(memory_floor(analysis)));
  const Gpu* roomy = nullptr;
  for (const Gpu& gpu : gpu_catalogue()) {
    if (!may_be_suggested(gpu)) continue;
    const bool is_enough = gpu.capacity() > (prediction.scenario.capacity + lack).times(1.05);
    if (is_enough && (roomy == nullptr || gpu.capacity() < roomy->capacity())) roomy = &gpu;
  }
  lines.push_back(
      roomy != nullptr
          ? fmt::format("Try more GPUs with --world, or a larger card, such as --gpu {}.",
                        roomy->id)
          : "No card is that large, so try more GPUs with --world, or smaller sizes.");
  return lines;
}

}  // namespace vramcast
