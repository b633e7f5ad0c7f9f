// A pass beside the program's usual work, such as validation or decoding, that sets the peak only
// because it takes its whole batch at once.

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/findings/checks.h"
#include "program/models.h"

namespace vramcast {
namespace {

// A call of a model, and what follows it until the next.
struct Turn {
  const ModuleCall* call;
  int end;
  std::int64_t samples;
};

std::vector<Turn> turns_of(const Program& program) {
  std::vector<Turn> turns;
  for (const ModuleCall& call : program.models().calls()) {
    if (!turns.empty()) turns.back().end = call.begin;
    const auto given = program.tensors(*call.arguments);
    const bool has_batch = !given.empty() && given.front().tensor->sizes_size() > 1;
    turns.push_back(
        {&call, program.trace().events_size(), has_batch ? given.front().tensor->sizes(0) : 1});
  }
  return turns;
}

Bytes peak_within(const MemoryHistory& history, const Turn& turn) {
  Bytes peak;
  for (MomentId i = history.moment_of(turn.call->begin); i < history.moment_of(turn.end); ++i)
    peak = std::max(peak, history.at(i).allocated);
  return peak;
}

}  // namespace

void check_side_passes(const Analysis& analysis, FindingList& found) {
  const Program& program = analysis.program;
  std::vector<Turn> turns = turns_of(program);
  const auto at_peak = std::ranges::find_if(turns, [&](const Turn& one) {
    return one.call->begin <= analysis.peak_event() && analysis.peak_event() < one.end;
  });
  if (at_peak == turns.end() || at_peak->samples < 2 || program.has(pb::Event::kCapture)) return;
  const Turn worst = *at_peak;
  const auto usual = std::partition(turns.begin(), turns.end(), [&](const Turn& one) {
    return peak_within(analysis.history, one) > analysis.peak().times(0.5);
  });
  const std::span large(turns.begin(), usual);
  const auto is_aside = [&](const Turn& one) {
    return one.call->module == worst.call->module &&
           program.events_of(pb::Event::kStepEnd, one.call->begin, one.end).empty();
  };
  if (2 * large.size() >= turns.size() || !std::ranges::all_of(large, is_aside)) return;

  std::vector<Release> releases;
  for (const Turn& turn : large) {
    for (const StorageId id : program.storages().born_between(turn.call->begin, turn.end)) {
      if (analysis.flow[id].freed < turn.end && !analysis.flow[id].is_state())
        releases.push_back({id, 0, 1 / static_cast<double>(turn.samples)});
    }
  }
  if (releases.empty()) return;
  const std::string line = calling_line(program, *worst.call);
  const bool has_statistics = worst.call->is_training && program.has_operator(Trait::kOfBatchNorm);
  found.push_back(
      {.id = "large-side-pass",
       .source = line,
       .text = fmt::format("This pass takes {} samples at once, and over twice the memory of the "
                           "program's usual passes.",
                           worst.samples),
       .remedy =
           "Take them a few at a time, or one by one, and move each part's result to the CPU.",
       .gravity = Gravity::kCost,
       .releases = std::move(releases),
       .effect = has_statistics ? "batch norm's statistics in that pass" : ""});
}

}  // namespace vramcast
