#include "program/call_structure.h"

#include <unordered_map>

namespace vramcast {

CallStructure::CallStructure(const Program& program)
    : program_(program), works_(program.calls().size()) {
  std::unordered_map<std::int64_t, CallId> forwards;
  const auto begin = [&](int event) {
    const auto id = static_cast<CallId>(nestings_.size());
    const Call& call = program.call(id);
    const Nesting around = of(call.place.call);
    Nesting& own =
        nestings_.emplace_back(Nesting{event, around.statement, around.node, around.task});
    if (call.op->kind() == pb::Operator::BACKWARD_NODE) {
      own.node = id;
      if (call.begin->has_sequence() && !call.is(Trait::kNodeForView)) {
        own.forward = forwards[call.begin->sequence()];
      }
      if (own.task != CallId::kNone && own.task == call.place.call) {
        nestings_[index_of(own.task)].own_node = id;
        nestings_[index_of(own.task)].forward = own.forward;
      }
    } else if (call.is(Trait::kTask)) {
      own.task = id;
      own.node = CallId::kNone;
    } else {
      if (call.begin->has_sequence()) forwards[call.begin->sequence()] = id;
      if (own.statement == CallId::kNone && call.op->kind() == pb::Operator::DISPATCHED) {
        own.statement = id;
      }
    }
    return id;
  };

  next_storage_.push_back(1);
  for (int i = 0; i < program.trace().events_size(); ++i) {
    const pb::Event& event = program.trace().events(i);
    calls_.push_back(event.has_operator_begin() ? begin(i) : program.place(i).call);
    next_storage_.push_back(next_storage_.back() + (event.has_allocate() ? 1 : 0));
    if (event.has_allocate() || event.has_kernel() || event.has_synchronize()) {
      works_[index_of(calls_.back())] = true;
    }
  }
  for (size_t id = works_.size() - 1; id > 0; --id) {
    if (works_[id]) works_[index_of(program.calls()[id].place.call)] = true;
  }
}

}  // namespace vramcast
