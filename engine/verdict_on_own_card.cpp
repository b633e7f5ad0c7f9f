// A recording may not name its card. All that is known of it then is what each device gave the
// recorded run, and what it refused.

#include "engine/verdict.h"

namespace vramcast {

Prediction Verdicts::predict_on_own_card() const {
  const bool is_as_recorded = trial_.has_traced_settings() && scenario_.taken == Bytes();
  ReplayResult actual = is_as_recorded ? simulator_.as_recorded() : run_in_most_room();
  const ReplayResult least = is_as_recorded ? actual : run_in_least_room(Bytes());
  const auto& rooms = simulator_.lowered().recorded_rooms;
  const auto room_of = [&](size_t device) {
    return rooms.contains(device) ? rooms.at(device) : RoomBounds();
  };
  if (!least.failure && room_of(least.fullest.device).at_most) actual = least;

  Prediction prediction = describe(actual);
  // The room is what was left after the context, whatever that took.
  std::vector<Doubt> doubts = prediction.doubts;
  std::erase_if(doubts, [](const Doubt& one) { return one.id == DoubtId::kContext; });
  const std::optional<Bytes> more = total_bound(doubts).more;
  const bool is_sure =
      more && !least.failure && (is_as_recorded || !run_in_least_room(-*more).failure);
  prediction.verdict = is_sure ? Verdict::kFits : Verdict::kClose;
  if (actual.failure) prediction.verdict = Verdict::kOom;
  prediction.recorded_room =
      room_of(actual.failure ? actual.failure->device : actual.fullest.device);
  if (!is_as_recorded) return prediction;
  if (simulator_.traced().source() == pb::Provenance::SNAPSHOT) {
    prediction.placements = {actual.compared, actual.same_address};
  }
  if (prediction.oom) {
    const pb::Event& failed = simulator_.program().trace().events(actual.failure->event);
    prediction.oom->request.free = Bytes(failed.failed_allocation().device_free_bytes());
  }
  return prediction;
}

namespace {

// The smallest card that could give that much under the recorded memory fraction.
Bytes capacity_for(Bytes room, Bytes context, double fraction) {
  return std::max(room + context, fraction > 0 ? room.times(1 / fraction) + Bytes(1) : Bytes());
}

}  // namespace

ReplayResult Verdicts::run_in_least_room(Bytes change) const {
  const double fraction = simulator_.traced_allocator().settings[0].memory_fraction;
  std::vector<Room> rooms(simulator_.lowered().devices);
  for (const auto& [device, room] : simulator_.lowered().recorded_rooms) {
    if (device >= rooms.size()) continue;
    rooms[device] = {room.at_least - scenario_.taken + change,
                     capacity_for(room.at_least, scenario_.context(), fraction), change};
  }
  return trial_.run_in(rooms);
}

ReplayResult Verdicts::run_in_most_room() const {
  const double fraction = simulator_.traced_allocator().settings[0].memory_fraction;
  // It may have been the fraction that refused, which says nothing of the card.
  const bool is_bounded = trial_.allocator().settings[0].memory_fraction <= fraction;
  std::vector<Room> rooms(simulator_.lowered().devices, kUnlimitedRoom);
  for (const auto& [device, room] : simulator_.lowered().recorded_rooms) {
    if (device >= rooms.size() || !room.at_most || !is_bounded) continue;
    rooms[device] = {*room.at_most - scenario_.taken,
                     capacity_for(*room.at_most, scenario_.context(), fraction)};
  }
  return trial_.run_in(rooms);
}

}  // namespace vramcast
