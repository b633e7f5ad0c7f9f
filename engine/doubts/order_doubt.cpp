#include "engine/doubts/order_doubt.h"

#include <fmt/core.h>

#include <algorithm>
#include <random>
#include <set>

#include "base/search.h"

namespace vramcast {
namespace {

using StepSizes = std::map<std::uint32_t, Bytes>;

constexpr unsigned kOrders = 16;
constexpr unsigned kOneKeptIn = 4;
// An H100's cuDNN has engines that it does not list without a card, and they split their sums.
constexpr Bytes kWorkspaceExcess = mebibytes(9);

// From 0 to 1. The standard fixes the generator's numbers, and not a distribution's.
double draw_share(std::mt19937& random) {
  return static_cast<double>(random()) / std::mt19937::max();
}

// By step, the factor on its activations. The last of the largest steps always keeps its size.
std::vector<double> draw_factors(const StepSizes& steps, std::mt19937& random) {
  const auto size_of = [](const auto& step) { return step.second; };
  const Bytes least = size_of(*std::ranges::min_element(steps, {}, size_of));
  const auto largest = std::ranges::max_element(steps.rbegin(), steps.rend(), {}, size_of);
  std::vector<double> factors(steps.rbegin()->first + 1, 1.0);
  for (const auto& [step, size] : steps) {
    if (random() % kOneKeptIn == 0 || step == largest->first || size == Bytes()) continue;
    const double lowest = static_cast<double>(least.count()) / static_cast<double>(size.count());
    factors[step] = std::lerp(lowest, 1.0, draw_share(random));
  }
  return factors;
}

void shrink_steps(Simulator& simulator, std::span<const double> factors,
                  std::vector<Bytes>& sizes) {
  const Program& program = simulator.program();
  const std::vector<bool>& activations = simulator.sizer().activations();
  for (size_t id = 1; id < program.allocations().size(); ++id) {
    const auto place = program.place(program.allocations()[id].event);
    if (activations[id] && place.step < factors.size() && place.phase != pb::VALIDATION) {
      sizes[id] = std::max(sizes[id].times(factors[place.step]), Bytes(1));
    }
  }
}

void widen_workspaces(std::vector<std::vector<Bytes>>& ladders, std::mt19937& random) {
  for (std::vector<Bytes>& ladder : ladders) {
    if (ladder.front() > Bytes()) ladder.front() += kWorkspaceExcess.times(draw_share(random));
  }
}

// In which the trace's own order runs, to a part in so many of what lies between the two.
Bytes least_room(const Trial& trial, Bytes too_little, Bytes most) {
  constexpr std::int64_t kParts = 32;
  const auto room = [&](std::int64_t parts) {
    return too_little + (most - too_little).times(static_cast<double>(parts) / kParts);
  };
  const auto fails = [&](std::int64_t parts) {
    const Bytes change = room(parts) - trial.scenario().available();
    return trial.run_with(change, trial.timing()).failure.has_value();
  };
  return room(bisect(0, kParts, fails) + 1);
}

}  // namespace

std::optional<Doubt> about_other_orders(Simulator& simulator, const StepSpread& spread,
                                        const Trial& trial, Bytes allocated) {
  const RequestSizes& own = trial.sized().sizes;
  const StepSizes steps = spread.by_step(own.storages);
  std::set<Bytes> different;
  for (const auto& [step, size] : steps) different.insert(size);
  if (different.size() < 3 || !trial.scenario().knows_capacity()) return std::nullopt;

  Bytes most;
  for (unsigned order = 0; order < kOrders; ++order) {
    std::mt19937 random(order);
    RequestSizes sizes = own;
    // Some keep the order, and have only other workspaces.
    if (order % 4 != 0) shrink_steps(simulator, draw_factors(steps, random), sizes.storages);
    widen_workspaces(sizes.ladders, random);
    most = std::max(most, trial.need_when_tight(sizes, allocated));
  }
  const Bytes more = most - least_room(trial, allocated, most);
  if (more <= Bytes()) return std::nullopt;
  return Doubt{DoubtId::kFragmentation,
               fmt::format("steps differ in size, and in another order they may strand {} more",
                           to_string(more)),
               ErrorBound::up_to(more), /*is_warning=*/false,
               "PYTORCH_ALLOC_CONF=expandable_segments:True avoids most of that"};
}

}  // namespace vramcast
