#include "program/call_tree.h"

#include <unordered_map>

namespace vramcast {
namespace {

struct OpenScopes {
  CallId call = CallId::kNone;
  std::vector<std::uint32_t> modules{0};
};

bool only_allocates(const pb::Operator& op) {
  const std::string& name = op.name();
  return name.starts_with("aten::empty") || name.starts_with("aten::new_empty") ||
         name == "aten::resize_" || name == "aten::resize_as_";
}

// A backward node has the sequence number of the last forward operator to carry it.
void link_to_forward(Call& call, CallId id, std::unordered_map<std::int64_t, CallId>& forwards) {
  if (!call.begin->has_sequence()) return;
  if (call.op->kind() == pb::Operator::BACKWARD_NODE) {
    call.forward = forwards[call.begin->sequence()];
  } else if (call.place.phase != pb::BACKWARD) {
    forwards[call.begin->sequence()] = id;
  }
}

}  // namespace

CallTree::CallTree(const pb::Trace& trace) : trace_(trace) {
  const pb::Operands* no_operands = &pb::Operands::default_instance();
  calls_.push_back(
      {&pb::Operator::default_instance(), &pb::OperatorBegin::default_instance(), no_operands, {}});
  for (const pb::Values& values : trace.values()) slots_.push_back(tensors_in(values));

  const int event_count = trace.events_size();
  places_.reserve(static_cast<size_t>(event_count));
  calls_.reserve(places_.capacity() / 2 + 1);  // each has a beginning and an end
  std::unordered_map<std::uint32_t, OpenScopes> threads;
  OpenScopes* open = &threads[0];
  std::unordered_map<std::int64_t, CallId> forwards;
  Place now;
  for (int i = 0; i < event_count; ++i) {
    const pb::Event& event = trace.events(i);
    now.module = open->modules.back();
    now.call = open->call;
    places_.push_back(now);
    Call& current = calls_[static_cast<size_t>(open->call)];
    switch (event.kind_case()) {
      case pb::Event::kThread:
        open = &threads[event.thread()];
        break;
      case pb::Event::kPhase:
        now.phase = event.phase();
        break;
      case pb::Event::kStepEnd:
        ++now.step;
        step_ends_.push_back(i);
        break;
      case pb::Event::kRepeats:
        now.step += static_cast<std::uint32_t>(event.repeats().steps());
        break;
      case pb::Event::kAllocate:
        allocations_.push_back({Bytes(event.allocate().bytes()), i, event_count});
        break;
      case pb::Event::kFree:
        allocations_[event.free()].free_event = i;
        break;
      case pb::Event::kOperatorBegin:
        open->call = static_cast<CallId>(calls_.size());
        calls_.push_back({&entry(trace.operators(), event.operator_begin().operator_()),
                          &event.operator_begin(), no_operands, now, event_count});
        link_to_forward(calls_.back(), open->call, forwards);
        break;
      case pb::Event::kOperatorEnd:
        current.results = &event.operator_end().results();
        current.end_event = i;
        open->call = current.place.call;
        break;
      case pb::Event::kModuleBegin:
        open->modules.push_back(event.module_begin().module());
        break;
      case pb::Event::kModuleEnd:
        open->modules.pop_back();
        break;
      case pb::Event::kKernel:
        current.launches = true;
        break;
      default:
        break;
    }
  }
}

std::vector<TensorUse> CallTree::tensors(const pb::Operands& operands) const {
  std::vector<TensorUse> uses;
  append_tensors(operands, uses);
  return uses;
}

void CallTree::append_tensors(const pb::Operands& operands, std::vector<TensorUse>& uses) const {
  int i = 0;
  for (const TensorSlot& slot : slots_[operands.values()]) {
    uses.push_back({slot.tensor, static_cast<StorageId>(operands.storages(i++)), slot.position});
  }
}

CallId CallTree::producer(StorageId storage) const {
  CallId id = place(allocation(storage).event).call;
  while (only_allocates(*call(id).op)) id = call(id).place.call;
  return id;
}

const Call* CallTree::forward_of(const Call& scope) const {
  // The engine's scope opens just before its node, and goes on to add up the node's gradients.
  const bool is_around = scope.op->kind() == pb::Operator::SCOPE && &scope != &calls_.back();
  const Call& node = is_around ? *(&scope + 1) : scope;
  return node.forward == CallId::kNone ? nullptr : &call(node.forward);
}

Origin CallTree::origin(int event) const {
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
  return origin;
}

Site CallTree::describe(int event) const {
  Site site = describe(place(event));
  if (site.source.empty()) site.source = source_line(trace_, origin(event).stack);
  return site;
}

Site CallTree::describe(const Place& place) const {
  Site site = {.step = place.step, .phase = phase_name(place.phase)};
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
