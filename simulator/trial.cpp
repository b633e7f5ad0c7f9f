#include "simulator/trial.h"

#include <algorithm>
#include <cmath>

#include "base/search.h"

namespace vramcast {

Trial::Trial(Simulator& simulator, const Scenario& scenario, Effort effort)
    : simulator_(simulator),
      scenario_(scenario),
      plan_(scenario.allocator_settings
                ? plan_allocator(simulator.program().trace(), simulator.traced_allocator().release,
                                 scenario.allocator_settings)
                : simulator.traced_allocator()),
      has_traced_settings_(plan_.settings == simulator.traced_allocator().settings),
      timing_(simulator.is_imported() ? Timing::kLate : Timing::kEarly),
      sized_(simulator.sized_for(scenario, effort)) {
  scenario_.outside = simulator.outside_of(scenario);
  if (!has_traced_settings_) sized_.sizes.segment_addresses.clear();
}

bool Trial::inherits() const {
  return !simulator_.program().trace().starting_segments().empty() &&
         plan_.settings[0].places_like(simulator_.traced_allocator().settings[0]);
}

ReplayConditions Trial::conditions(Room room, Timing timing) const {
  return {room, plan_, timing, inherits()};
}

ReplayResult Trial::run(const RequestSizes& sizes, const ReplayConditions& under) const {
  return replay(simulator_.program().trace(), simulator_.lowered(), sizes, under);
}

ReplayResult Trial::run_with(Bytes change, Timing timing) const {
  return run(sized_.sizes,
             conditions({scenario_.available() + change, scenario_.capacity, change}, timing));
}

ReplayResult Trial::run_unlimited(Timing timing) const {
  return run(sized_.sizes, conditions(kUnlimitedRoom, timing));
}

ReplayResult Trial::run_in(std::span<const Room> by_device) const {
  ReplayConditions each = conditions(kUnlimitedRoom, timing_);
  each.rooms = by_device;
  return run(sized_.sizes, each);
}

ReplayResult Trial::run_with_workspaces(bool largest_first) const {
  RequestSizes sizes = sized_.sizes;
  for (std::vector<Bytes>& ladder : sizes.ladders) {
    std::ranges::sort(ladder);
    if (largest_first) std::ranges::reverse(ladder);
  }
  return run(sizes, conditions(card(), timing_));
}

Bytes Trial::need_when_tight(const RequestSizes& sizes, Bytes least) const {
  ReplayConditions tight = conditions({least, std::nullopt}, timing_);
  tight.stretches = true;
  return run(sizes, tight).fullest.taken;
}

Playback Trial::play() const {
  Playback playback = {.sizes = sized_.sizes.storages};
  const auto log_in = [&](Room room) {
    ReplayConditions logged = conditions(room, timing_);
    logged.log = &(playback.log = {});
    return run(sized_.sizes, logged);
  };
  ReplayResult result;
  if (scenario_.knows_capacity()) {
    result = log_in(card());
  } else {
    result = has_traced_settings_ ? simulator_.replay_as_recorded(&playback.log)
                                  : log_in(kUnlimitedRoom);
  }
  playback.peaks = (result.failure ? log_in(kUnlimitedRoom) : result).fullest;
  return playback;
}

std::optional<double> Trial::failing_growth(std::span<const int> powers) const {
  if (!scenario_.knows_capacity()) return std::nullopt;
  constexpr double kStep = 1.01;
  constexpr std::int64_t kMostRises = 1389;  // to a million
  const auto succeeds = [&](std::int64_t rises) {
    const double factor = std::pow(kStep, rises);
    RequestSizes sizes = sized_.sizes;
    for (size_t i = 0; i < powers.size(); ++i) {
      if (powers[i] > 0) sizes.storages[i] = sizes.storages[i].times(std::pow(factor, powers[i]));
    }
    return !run(sizes, conditions(card(), timing_)).failure;
  };
  if (!succeeds(0)) return 1;
  if (succeeds(kMostRises)) return std::nullopt;
  return std::pow(kStep, bisect(0, kMostRises, succeeds) + 1);
}

}  // namespace vramcast
