// Where an event happened, in the user's terms.

#include <algorithm>

#include "program/call_structure.h"
#include "program/program.h"

namespace vramcast {

const Call* Program::forward_of(const Call& scope) const {
  // The engine's scope opens just before its node, and goes on to add up the node's gradients.
  const bool is_around = scope.op->kind() == pb::Operator::SCOPE && &scope != &calls_.back();
  const Call& node = is_around ? *(&scope + 1) : scope;
  return node.forward == CallId::kNone ? nullptr : &call(node.forward);
}

Origin Program::origin(int event) const {
  const pb::Event& own = trace_.events(event);
  Origin origin = {.stack =
                       (own.has_allocate() ? own.allocate() : own.failed_allocation()).stack()};
  const auto climb = [&](CallId id, bool names_operator) {
    const Call* outermost = nullptr;
    for (; id != CallId::kNone; id = call(id).place.call) {
      outermost = &call(id);
      const bool is_dispatched = outermost->op->kind() == pb::Operator::DISPATCHED;
      if (names_operator && (is_dispatched || origin.op == nullptr)) origin.op = outermost->op;
      if (origin.stack == 0) origin.stack = outermost->begin->stack();
    }
    return outermost;
  };
  const Call* outermost = climb(place(event).call, true);
  if (const Call* forward = outermost == nullptr ? nullptr : forward_of(*outermost)) {
    climb(static_cast<CallId>(forward - calls_.data()), false);
  }
  if (outermost == nullptr && origin.stack == 0 && own.has_allocate())
    origin.stack = stack_of_first_user(event);
  return origin;
}

// A bare storage, as torch.load() makes, is made in no operator, but is soon given to one.
std::uint32_t Program::stack_of_first_user(int event) const {
  constexpr size_t kSoon = 4;  // calls
  const auto storage = std::ranges::lower_bound(allocations_.begin() + 1, allocations_.end(), event,
                                                {}, &Allocation::event) -
                       allocations_.begin();
  const auto later = events_of(pb::Event::kOperatorBegin, event, trace_.events_size());
  for (const int begin : later.first(std::min(later.size(), kSoon))) {
    const Call& user = call(structure().call_at(begin));
    if (user.results != nullptr && std::ranges::count(user.results->storages(), storage) > 0)
      return user.begin->stack();
  }
  return 0;
}

std::int64_t Program::number_of_step(std::uint32_t step) const {
  std::int64_t number = step;
  for (const pb::Coverage::Leap& leap : trace_.coverage().leaps()) {
    if (leap.after() < step) number = std::min(number + leap.steps(), kLargestSize.count());
  }
  return number;
}

Site Program::describe(int event) const {
  Site site = describe(place(event));
  if (site.source.empty()) site.source = source_line(trace_, origin(event).stack);
  return site;
}

Site Program::describe(const Place& place) const {
  Site site = {.step = number_of_step(place.step), .phase = phase_name(place.phase)};
  if (place.module != 0) site.module = module_label(entry(trace_.modules(), place.module));
  // The operator is the outermost that was dispatched, which is the one that the program called.
  const Call* outermost = nullptr;
  for (CallId id = place.call; id != CallId::kNone; id = call(id).place.call) {
    outermost = &call(id);
    if (outermost->op->kind() == pb::Operator::DISPATCHED || site.op.empty()) {
      site.op = outermost->op->name();
    }
    if (site.source.empty()) site.source = source_line(trace_, outermost->begin->stack());
  }
  if (outermost == nullptr || place.phase != pb::BACKWARD) return site;
  if (const Call* forward = forward_of(*outermost)) {
    Place within = forward->place;
    within.call = static_cast<CallId>(forward - calls_.data());
    const Site origin = describe(within);
    if (site.module.empty()) site.module = origin.module;
    if (site.source.empty()) site.source = origin.source;
  }
  return site;
}

}  // namespace vramcast
