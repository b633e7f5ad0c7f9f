#include <algorithm>
#include <array>

#include "simulator/what_if/freeze/freeze_plan.h"

namespace vramcast {
namespace {

// An operator that works in place saves a clone of what it overwrites.
CallId clone_for(const FreezePlan& plan, CallId owner, StorageId saved) {
  const Program& program = plan.program;
  if (saved == StorageId::kNone || !program.call(owner).is(Trait::kInPlace)) return {};
  const CallId maker = program.producer(saved);
  const Call& call = program.call(maker);
  return call.place.call == owner && call.is(Trait::kClones) ? maker : CallId::kNone;
}

bool is_for_lost_gradient(const FreezePlan& plan, CallId owner, const TensorUse& saved) {
  const Call& call = plan.program.call(owner);
  const std::vector<TensorUse> arguments = plan.program.tensors(call.begin->arguments());
  const auto named = [&](std::string_view name) {
    return std::ranges::find_if(arguments, [&](const TensorUse& use) {
      return use.position < call.op->parameters_size() &&
             call.op->parameters(use.position).name() == name;
    });
  };
  const bool is_clone = clone_for(plan, owner, saved.storage) != CallId::kNone;
  bool is_lost = false;
  for (const ConditionalSave& rule : call.facts->conditional_saves) {
    const auto argument = named(rule.saved);
    const auto wanted = named(rule.for_gradient_of);
    if (argument == arguments.end() || wanted == arguments.end()) continue;
    if (is_clone ? rule.saved != "self" : argument->storage != saved.storage) continue;
    if (!plan.flow.is_lost(*wanted, plan.structure.of(owner).begin_event)) return false;
    is_lost = true;
  }
  return is_lost;
}

}  // namespace

void prune_saved_tensors(FreezePlan& plan) {
  const Program& program = plan.program;
  std::vector<bool> keeps_node(program.calls().size());
  for (size_t index = 1; index < program.calls().size(); ++index) {
    const auto id = static_cast<CallId>(index);
    const Nesting& nesting = plan.structure.of(id);
    if (nesting.node != id) continue;
    if (!plan.is_dropped(id)) keeps_node[index_of(nesting.forward)] = true;
  }

  for (const int i : program.events_of(pb::Event::kSaved)) {
    const pb::Operands& tensor = program.trace().events(i).saved().tensor();
    if (tensor.storages().empty()) continue;
    const TensorUse saved = program.first_tensor(tensor);
    const CallId owner = program.place(i).call;
    const bool is_unused = plan.flow.inputs(owner) == GradientFlow::Inputs::kSomeLost
                               ? is_for_lost_gradient(plan, owner, saved)
                               : plan.flow.is_severed(owner) && !keeps_node[index_of(owner)];
    if (!is_unused && !plan.is_dropped(owner)) continue;
    plan.dropped_events[i] = true;
    plan.follows_holders[index_of(saved.storage)] = true;
    if (const CallId clone = clone_for(plan, owner, saved.storage); clone != CallId::kNone) {
      plan.drop(clone);
    }
  }
  plan.drop_nested_calls();
}

}  // namespace vramcast
