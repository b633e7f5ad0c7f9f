#include "engine/doubts/coverage_doubts.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "base/text.h"
#include "engine/doubts/order_doubt.h"
#include "simulator/laws/activations.h"
#include "simulator/rules.h"
#include "simulator/step_growth.h"

namespace vramcast {
namespace {

// For what no law describes, and may follow any of the sizes.
double most_growth(const SizedRequests& sized) {
  double growth = std::max(sized.batch_ratio, 1.0);
  for (const OtherSize& size : sized.other_sizes) growth *= std::max(size.ratio, 1.0);
  return growth;
}

}  // namespace

// The sizes are taken to have Pareto's tail, whose index is Hill's estimate from the largest ones.
// Nineteen times in twenty, all the unseen ones then stay under this.
double tail_excess(const pb::Coverage::Tail& tail) {
  constexpr double kOdds = 19;
  const int count = tail.largest_size() - 1;
  if (count < 1 || tail.largest(count) == 0) return 0;
  double index = 0;
  for (const std::int64_t size : tail.largest()) {
    index += std::log(std::max(static_cast<double>(size) / static_cast<double>(tail.largest(count)),
                               1.0)) /
             count;
  }
  const double share = static_cast<double>(tail.unseen()) / static_cast<double>(tail.seen() + 1);
  return std::pow(1 + kOdds * share, index) - 1;
}

void CoverageDoubts::add(const Trial& trial, const DevicePeaks& peaks,
                         std::vector<Doubt>& list) const {
  const SizedRequests& sized = trial.sized();
  const TraceSummary& summary = simulator_.summary();
  if (!coverage_.unseen().empty()) {
    const std::vector<std::string> unseen(coverage_.unseen().begin(), coverage_.unseen().end());
    list.push_back({DoubtId::kUnseen, "the run did not reach " + joined(unseen, ", nor "),
                    ErrorBound::unknown(), /*is_warning=*/true});
  }
  for (const auto& doubt :
       {about_growth(sized), about_collector(sized, peaks), about_tails(sized, peaks),
        about_later_inputs(sized, peaks), about_other_draws(sized),
        about_other_orders(simulator_, spread_, trial, peaks.allocated)}) {
    if (doubt) list.push_back(*doubt);
  }
  if (summary.repeated_passes > 0) {
    list.push_back({DoubtId::kRepeats,
                    fmt::format("{} of the passes repeated earlier ones, and are not replayed",
                                summary.repeated_passes),
                    ErrorBound::moves_nothing()});
  }
  if (const Bytes others(program_.trace().outcome().other_process_bytes()); others > Bytes()) {
    list.push_back({DoubtId::kOtherProcesses,
                    fmt::format("other processes of the command reserved {}, which is not counted",
                                to_string(others)),
                    ErrorBound::up_to(others)});
  }
}

std::optional<Doubt> CoverageDoubts::about_growth(const SizedRequests& sized) const {
  if (coverage_.piled_bytes() > 0 && simulator_.summary().reached_end) {
    const Bytes piled = Bytes(coverage_.piled_bytes()).times(most_growth(sized));
    return Doubt{
        DoubtId::kGrowth,
        fmt::format("the steps that were passed over would have kept another {}", to_string(piled)),
        ErrorBound::up_to(piled)};
  }
  if (simulator_.summary().reached_end || !simulator_.changes().may_leak) return std::nullopt;
  const Bytes growth = growth_per_step(program_, sized.sizes.storages);
  if (growth == Bytes()) return std::nullopt;
  return Doubt{DoubtId::kGrowth,
               fmt::format("{} more stays alive after each step; the verdict allows for {} steps",
                           to_string(growth), rules().growth_steps),
               ErrorBound::up_to(growth.times(static_cast<double>(rules().growth_steps)))};
}

// When the collector runs depends on how many objects Python has made, so another run may let all
// that pile up which this one freed bit by bit.
std::optional<Doubt> CoverageDoubts::about_collector(const SizedRequests& sized,
                                                     const DevicePeaks& peaks) const {
  const auto& freed = coverage_.collected_bytes();
  if (freed.empty()) return std::nullopt;
  const Bytes most = Bytes(*std::ranges::max_element(freed)).times(most_growth(sized));
  const bool matters = most > peaks.allocated.times(rules().capacity_error);
  const bool saw_all = simulator_.summary().reached_end && !coverage_.has_passed_over();
  return Doubt{
      DoubtId::kCollector,
      fmt::format("tensors in reference cycles wait for Python's collector, which freed up "
                  "to {} at a time, and runs at other moments in each run",
                  to_string(most)),
      ErrorBound(matters && !saw_all ? std::nullopt : std::optional(most), Bytes()),
      /*is_warning=*/matters};
}

std::optional<Doubt> CoverageDoubts::about_tails(const SizedRequests& sized,
                                                 const DevicePeaks& peaks) const {
  const auto worst = std::ranges::max_element(coverage_.tails(), {}, tail_excess);
  if (worst == coverage_.tails().end() || tail_excess(*worst) == 0) return std::nullopt;
  const int power = program_.has_operator(Trait::kMathAttention) ? 2 : 1;
  const Bytes more = most_at_once(program_, sized.sizes.storages, simulator_.sizer().activations(),
                                  program_.trace().events_size())
                         .times(std::pow(1 + tail_excess(*worst), power) - 1);
  return Doubt{DoubtId::kShapesVary,
               fmt::format("sizes vary in {}, of which {} batches were seen and {} were not; the "
                           "verdict allows {} for a larger one",
                           worst->source(), worst->seen(), worst->unseen(), to_string(more)),
               ErrorBound::up_to(more),
               /*is_warning=*/more > peaks.allocated.times(rules().capacity_error),
               "a higher --time-limit of `trace run` sees more"};
}

// Where every batch size meets the same longest sample, the further runs show an exact law. Where
// they do not, another batch size draws other samples.
std::optional<Doubt> CoverageDoubts::about_other_draws(const SizedRequests& sized) const {
  if (sized.batch_ratio == 1 || !simulator_.has_batch_laws() || !simulator_.inputs().vary()) {
    return std::nullopt;
  }
  const auto activations = [&](auto share) {
    return most_at_once(program_, [&](size_t id) {
      const bool counts = simulator_.sizer().activations()[id];
      return counts ? sized.sizes.storages[id].times(share(static_cast<StorageId>(id))) : Bytes();
    });
  };
  const Bytes all = activations([](StorageId /*id*/) { return 1.0; });
  const Bytes missed = activations([&](StorageId id) {
    const Law* law = simulator_.sizer().batch_law(id);
    return law == nullptr ? 1 : law->error();
  });
  if (missed <= all.times(rules().capacity_error)) return std::nullopt;
  pb::Coverage::Tail tail = spread_.as_tail(sized.sizes.storages);
  // A size that comes twice is one of a few, or a limit.
  if (tail.largest_size() < 2 || tail.largest(0) == tail.largest(1)) return std::nullopt;
  tail.set_unseen(Bytes(tail.seen()).times(std::max(sized.batch_ratio, 1.0)).count());
  const Bytes more = all.times(tail_excess(tail));
  if (more == Bytes()) return std::nullopt;
  return Doubt{DoubtId::kShapesVary,
               "the largest input differs from run to run, as other samples are drawn",
               ErrorBound::up_to(more), false, std::string(kRetraceRemedy)};
}

std::optional<Doubt> CoverageDoubts::about_later_inputs(const SizedRequests& sized,
                                                        const DevicePeaks& peaks) const {
  const TraceSummary& summary = simulator_.summary();
  if (summary.reached_end || summary.is_auto || !simulator_.inputs().vary()) return std::nullopt;
  const std::optional<double> excess = spread_.unseen_excess(sized.sizes.storages);
  const Bytes varying = std::max(peaks.allocated - spread_.lasting(sized.sizes.storages), Bytes());
  const std::optional<Bytes> more = excess ? std::optional(varying.times(*excess)) : std::nullopt;
  const bool matters = !more || *more > peaks.allocated.times(rules().other_batch_error);
  std::string text = "the inputs differ from step to step, and a later one may be larger";
  if (!more) text = "each step's inputs were larger than the last, as if sorted by length";
  if (more && matters) text += fmt::format("; the verdict allows {} for that", to_string(*more));
  return Doubt{DoubtId::kShapesVary, text, ErrorBound(more, Bytes()), /*is_warning=*/matters};
}

}  // namespace vramcast
