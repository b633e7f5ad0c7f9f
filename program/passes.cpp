#include "program/passes.h"

#include <set>

namespace vramcast {
namespace {

// The first batch is copied in the set-up, after the last parameter or buffer.
int end_of_set_up(const Program& program, int forward) {
  std::set<StorageId> model;
  for (const Declaration& one : program.declarations()) {
    if (one.is_weight()) model.insert(one.tensor.storage);
  }
  // What the next step frees belongs to the loop; what stays, to the set-up.
  int begin = forward;
  for (auto id = static_cast<std::uint32_t>(program.allocations().size() - 1); id > 0; --id) {
    const Allocation& allocation = program.allocations()[id];
    if (allocation.event > forward) continue;
    if (model.contains(StorageId{id}) || allocation.free_event == program.trace().events_size())
      break;
    if (allocation.free_event > forward) begin = allocation.event;
  }
  while (begin > 0 && program.place(begin).call != CallId::kNone) --begin;
  return begin;
}

// An optimizer that steps in backward leaves that phase from within a node.
bool ends_backward(const Program& program, int event) {
  const pb::Event& own = program.trace().events(event);
  const Place& place = program.place(event);
  const bool is_at_rest = place.call == CallId::kNone;
  if (own.has_operator_begin()) return is_at_rest && place.phase != pb::BACKWARD;
  return own.has_phase() && own.phase() != pb::BACKWARD &&
         (own.phase() == pb::AFTER_BACKWARD || is_at_rest);
}

}  // namespace

std::vector<Pass> passes_of(const Program& program) {
  std::vector<Pass> passes;
  Pass pass = {-1, -1, -1};
  const auto end_pass = [&](int end) {
    if (pass.forward >= 0 && pass.backward >= 0) {
      pass.end = end;
      pass.step = program.place(pass.backward).step;
      if (pass.begin < 0) pass.begin = end_of_set_up(program, pass.forward);
      passes.push_back(pass);
    }
    pass = {end, -1, -1};
  };
  for (int i = 0; i < program.trace().events_size(); ++i) {
    const pb::Event& event = program.trace().events(i);
    if (event.has_step_end() && pass.backward < 0) pass = {i + 1, -1, -1};
    if (pass.backward >= 0 && ends_backward(program, i)) end_pass(i);
    if (event.phase() == pb::BACKWARD && pass.backward < 0) pass.backward = i;
    if (event.has_module_end() && program.place(i).phase == pb::VALIDATION) pass = {i + 1, -1, -1};
    if (event.phase() == pb::FORWARD && pass.forward < 0) pass.forward = i;
  }
  end_pass(program.trace().events_size());
  for (size_t i = 1; i < passes.size(); ++i) {
    passes[i].starts_step = passes[i - 1].ends_step = passes[i].step != passes[i - 1].step;
  }
  return passes;
}

}  // namespace vramcast
