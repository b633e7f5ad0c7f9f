#include <fmt/core.h>

#include "base/text.h"
#include "simulator/what_if/change.h"
#include "simulator/what_if/freeze/freeze_plan.h"

namespace vramcast {
namespace {

// Where the trace does not show what the work is for, all of it is kept.
void note_limits(const FreezePlan& plan, ChangeNotes& notes) {
  bool is_compiled = false;
  bool is_custom = false;
  bool recomputes = false;
  for (size_t index = 1; index < plan.program.calls().size(); ++index) {
    const auto id = static_cast<CallId>(index);
    const Call& call = plan.program.call(id);
    const Nesting& nesting = plan.structure.of(id);
    if (plan.is_dropped(id) || nesting.task == CallId::kNone) continue;
    recomputes |=
        nesting.statement == id && call.begin->grad_enabled() && call.begin->has_sequence();
    if (nesting.node != id || call.is(Trait::kGeneratedNode) ||
        plan.flow.inputs(nesting.forward) != GradientFlow::Inputs::kSomeLost) {
      continue;
    }
    (call.is(Trait::kCompiledFunction) ? is_compiled : is_custom) = true;
  }
  if (is_compiled) {
    notes.notes.push_back({{DoubtId::kFreezeCompiled,
                            "a compiled graph keeps its traced memory, though it would be compiled "
                            "anew for frozen parameters",
                            ErrorBound::unknown()}});
  }
  const auto note_excess = [&](DoubtId id, const char* what) {
    notes.notes.push_back(
        {{id, fmt::format("{}, so the job may need less", what), ErrorBound::moves_nothing()}});
  };
  if (is_custom) {
    note_excess(DoubtId::kFreezeCustom,
                "custom autograd functions still compute all their gradients");
  }
  if (recomputes) {
    note_excess(DoubtId::kFreezeRecomputed,
                "a backward pass that records a graph keeps all that it saved");
  }
  if (plan.program.trace().provenance().world() > 1) {
    note_excess(DoubtId::kFreezeDistributed,
                "buffers for communication keep room for frozen parameters");
  }
}

}  // namespace

bool freeze_parameters(Change& change) {
  if (change.asked.freeze.empty()) return false;
  const FrozenParameters frozen(change.program, change.asked.freeze);
  if (frozen.count() == 0) {
    change.notes.notes.push_back(
        {{DoubtId::kFreeze, "no change, as these parameters are frozen already at their first use",
          ErrorBound::moves_nothing()}});
    return false;
  }

  FreezePlan plan(change.program, frozen);
  prune_optimizer(plan);
  prune_backward(plan);
  shorten_gradient_lifetimes(plan);
  prune_saved_tensors(plan);
  find_weight_casts(plan);
  write_frozen_trace(plan, change.out());

  change.describe(DoubtId::kFreeze, fmt::format("{} of the {} that trained, by {}", frozen.count(),
                                                counted(frozen.trained_before(), "parameter"),
                                                printable(joined(change.asked.freeze, ", "))));
  note_limits(plan, change.notes);
  return true;
}

}  // namespace vramcast
