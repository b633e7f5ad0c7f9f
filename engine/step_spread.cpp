#include "engine/step_spread.h"

#include <algorithm>
#include <boost/math/distributions/chi_squared.hpp>
#include <boost/math/distributions/normal.hpp>
#include <cmath>
#include <map>
#include <numbers>

#include "simulator/rules.h"

namespace vramcast {
namespace {

// The largest of so many normal draws, in standard deviations, by Blom's approximation.
double expected_largest(double draws) {
  return quantile(boost::math::normal(), (draws - 0.375) / (draws + 0.25));
}

// Few draws say little of their spread: nine times in ten it is under this many times theirs.
double spread_allowance(double draws) {
  return std::sqrt((draws - 1) / quantile(boost::math::chi_squared(draws - 1), 0.1));
}

Bytes total_of(std::span<const StorageId> storages, std::span<const Bytes> sizes) {
  Bytes total;
  for (const StorageId id : storages) total = std::min(total + sizes[index_of(id)], kLargestSize);
  return total;
}

std::optional<double> excess_of(const std::map<std::uint32_t, Bytes>& by_step) {
  if (by_step.size() < 2) return 0;
  std::vector<double> steps;
  steps.reserve(by_step.size());
  for (const auto& [step, saved] : by_step) steps.push_back(static_cast<double>(saved.count()));
  const auto [least, most] = std::ranges::minmax(steps);
  const double range = 1 - least / most;
  const bool only_rises = std::ranges::adjacent_find(steps, std::greater_equal()) == steps.end();
  if (only_rises && steps.size() > 2 && range > rules().other_batch_error) return std::nullopt;
  const auto count = static_cast<double>(steps.size());
  const double deviation = spread_allowance(count) * range / (2 * expected_largest(count));
  // A batch is padded to the longest of its samples, so its length has Gumbel's tail.
  const double scale = deviation * std::sqrt(6.0) / std::numbers::pi;
  return scale * std::max(std::log(static_cast<double>(rules().growth_steps) / count), 0.0);
}

}  // namespace

StepSpread::StepSpread(const Program& program, const ModelInputs& inputs) {
  if (!inputs.vary() || program.step_ends().empty()) return;
  const int last_end = program.step_ends().back();
  std::vector<bool> is_counted(program.allocations().size());
  for (const auto& [begin, end] : inputs.full_passes()) {
    if (begin > last_end) break;
    Pass& pass = passes_.emplace_back(Pass{program.place(begin).step});
    for (int i = begin; i < end && program.place(i).phase == pb::FORWARD; ++i) {
      for (const std::uint32_t id : program.trace().events(i).saved().tensor().storages()) {
        if (id == 0 || is_counted[id] || program.allocations()[id].event < begin) continue;
        is_counted[id] = true;
        pass.saved.push_back(StorageId{id});
        const int freed = program.allocations()[id].free_event;
        pass.is_trained_on |= freed <= last_end && program.place(freed).phase == pb::BACKWARD;
      }
    }
  }
  for (std::uint32_t id = 1; id < program.allocations().size(); ++id) {
    const Allocation& one = program.allocations()[id];
    if (one.event < last_end && one.free_event > last_end) lasting_.push_back(StorageId{id});
  }
}

std::optional<double> StepSpread::unseen_excess(std::span<const Bytes> sizes) const {
  // A step's largest pass, so that crops of two fixed sizes are no spread. Validation with
  // gradients on has a size of its own, and is not in every step.
  std::map<std::uint32_t, Bytes> trained_on;
  std::map<std::uint32_t, Bytes> others;
  for (const Pass& pass : passes_) {
    const Bytes saved = total_of(pass.saved, sizes);
    if (saved == Bytes()) continue;
    Bytes& largest = (pass.is_trained_on ? trained_on : others)[pass.step];
    largest = std::max(largest, saved);
  }
  const std::optional<double> in_training = excess_of(trained_on);
  const std::optional<double> elsewhere = excess_of(others);
  if (!in_training || !elsewhere) return std::nullopt;
  return std::max(*in_training, *elsewhere);
}

std::map<std::uint32_t, Bytes> StepSpread::by_step(std::span<const Bytes> sizes) const {
  std::map<std::uint32_t, Bytes> steps;
  for (const Pass& pass : passes_) {
    if (!pass.is_trained_on) continue;
    steps[pass.step] = std::max(steps[pass.step], total_of(pass.saved, sizes));
  }
  return steps;
}

pb::Coverage::Tail StepSpread::as_tail(std::span<const Bytes> sizes) const {
  constexpr size_t kLargestKept = 8;
  std::vector<std::int64_t> steps;
  for (const auto& [step, saved] : by_step(sizes)) steps.push_back(saved.count());
  std::ranges::sort(steps, std::greater());
  pb::Coverage::Tail tail;
  tail.set_seen(std::ssize(steps));
  // Of few steps, the upper half.
  steps.resize(std::min(kLargestKept, (steps.size() + 1) / 2));
  tail.mutable_largest()->Add(steps.begin(), steps.end());
  return tail;
}

Bytes StepSpread::lasting(std::span<const Bytes> sizes) const { return total_of(lasting_, sizes); }

}  // namespace vramcast
