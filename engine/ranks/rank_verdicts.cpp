#include "engine/ranks/rank_verdicts.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

namespace vramcast {
namespace {

std::vector<std::int32_t> members_of(const KindPrediction& kind) {
  const pb::Provenance& traced = kind.trace->provenance();
  const pb::Ranks& ranks = kind.trace->ranks();
  const bool stands_for_all = kind.prediction.world != traced.world() || ranks.members().empty();
  if (!stands_for_all) return {ranks.members().begin(), ranks.members().end()};
  const bool is_alone =
      traced.recipe().has_rank() || ranks.own() != 0 ||
      (!traced.recipe().command().empty() && kind.prediction.world == traced.world()) ||
      traced.world() == 0;
  if (is_alone) return {ranks.own()};
  std::vector<std::int32_t> all(static_cast<size_t>(kind.prediction.world));
  std::iota(all.begin(), all.end(), 0);
  return all;
}

double stages_of(const KindPrediction& kind) {
  return static_cast<double>(kind.trace->ranks().members_size()) * kind.trace->ranks().stages() /
         std::max(kind.trace->provenance().world(), 1);
}

// The slowest stage is never idle but while the first micro-batch comes to it, and the last goes
// on: that is one pass of every other stage. Interleaving makes the passes more and shorter.
std::optional<StepTime> time_of_job(const std::vector<KindPrediction>& kinds) {
  if (std::ranges::any_of(kinds, [](const auto& one) { return !one.prediction.time; })) return {};
  const auto time_of = [](const KindPrediction& one) { return one.prediction.time.value(); };
  const auto slowest =
      std::ranges::max_element(kinds, {}, [&](const auto& one) { return time_of(one).step; });
  StepTime time = time_of(*slowest);
  double stages = 0;
  double busy = 0;
  for (const KindPrediction& kind : kinds) {
    const StepTime own = time_of(kind);
    const double others = std::max(stages_of(kind) - (&kind == &*slowest ? 1 : 0), 0.0);
    time.bubble += others * own.step / own.passes;
    stages += stages_of(kind);
    busy += stages_of(kind) * own.at_peak_rate;
    time.has_rate &= own.has_rate;
    if (!own.high) time.high.reset();
    // Only the first stage sees the batch.
    if (std::ranges::count(kind.trace->ranks().members(), 0) == 0) continue;
    time.samples = own.samples;
    time.tokens = own.tokens;
    time.input = own.input;
  }
  const double longer = 1 + time.bubble / time.step;
  time.step *= longer;
  time.low *= longer;
  if (time.high) *time.high *= longer;
  if (stages > 0) time.at_peak_rate = busy / stages;
  return time;
}

// Why another rank's verdict is worse than the fullest's.
Doubt doubt_from(const Prediction& other) {
  const auto unbounded = std::ranges::find(other.doubts, false, &Doubt::has_bound);
  if (unbounded == other.doubts.end()) {
    return {DoubtId::kRanks, fmt::format("rank {} needs less, but is less sure", other.rank),
            ErrorBound::moves_nothing(), /*is_warning=*/true};
  }
  Doubt doubt = *unbounded;
  doubt.text = fmt::format("on rank {}, {}", other.rank, doubt.text);
  return doubt;
}

}  // namespace

Prediction of_whole_job(std::vector<KindPrediction> kinds) {
  std::ranges::sort(kinds, {}, [](const KindPrediction& one) { return one.prediction.rank; });
  const auto fullest = std::ranges::max_element(kinds, {}, [](const KindPrediction& one) {
    const Prediction& own = one.prediction;
    return std::tuple(own.verdict == Verdict::kOom, own.oom.has_value(), own.on_device(own.peaks));
  });
  Prediction whole = fullest->prediction;
  whole.time = time_of_job(kinds);
  for (const KindPrediction& kind : kinds) {
    const Prediction& own = kind.prediction;
    whole.ranks.push_back({members_of(kind), own.verdict, own.peaks.allocated, own.peaks.reserved,
                           own.on_device(own.peaks)});
    whole.margin = std::min(whole.margin, own.margin);
    whole.device_high = whole.device_high && own.device_high
                            ? std::max(whole.device_high, own.device_high)
                            : std::nullopt;
    if (own.verdict <= whole.verdict) continue;
    whole.verdict = own.verdict;
    whole.covers = own.covers;
    whole.doubts.push_back(doubt_from(own));
  }
  if (fullest->trace->provenance().recipe().has_rank()) {
    whole.covers += fmt::format(", on rank {} alone", whole.rank);
  }
  return whole;
}

}  // namespace vramcast
