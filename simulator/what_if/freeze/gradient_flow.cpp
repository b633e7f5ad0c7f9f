#include "simulator/what_if/freeze/gradient_flow.h"

#include <algorithm>
#include <limits>

namespace vramcast {

GradientFlow::GradientFlow(const Program& program, const FrozenParameters& frozen)
    : program_(program),
      structure_(program.structure()),
      frozen_(frozen),
      lost_until_(program.allocations().size()),
      settled_(program.allocations().size()),
      inputs_(program.calls().size()) {
  for (int i = 0; i < program.trace().events_size(); ++i) {
    const pb::Event& event = program.trace().events(i);
    if (event.has_operator_begin()) begin(structure_.call_at(i), i);
    if (event.has_operator_end()) end(structure_.call_at(i), i);
  }
}

void GradientFlow::begin(CallId id, int event) {
  uses_.clear();
  program_.append_tensors(program_.call(id).begin->arguments(), uses_);
  int tracked = 0;
  int lost = 0;
  for (const TensorUse& use : uses_) {
    tracked += use.tensor->requires_grad() ? 1 : 0;
    lost += is_lost(use, event) ? 1 : 0;
  }
  if (tracked == 0) return;
  const Inputs if_any_lost = lost == tracked ? Inputs::kAllLost : Inputs::kSomeLost;
  inputs_[index_of(id)] = lost == 0 ? Inputs::kKept : if_any_lost;
}

void GradientFlow::end(CallId id, int event) {
  const Call& call = program_.call(id);
  if (inputs(id) == Inputs::kUntracked || !call.begin->grad_enabled()) return;
  const auto [first, last] = structure_.made_in(id);
  // A custom function does not show its results, so they are whatever it made.
  if (call.op->kind() == pb::Operator::SCOPE && call.begin->has_sequence()) {
    for (size_t made = first; made < last; ++made) {
      if (!settled_[made]) settle(static_cast<StorageId>(made), is_severed(id), event);
    }
  }
  if (call.op->kind() != pb::Operator::DISPATCHED) return;

  uses_.clear();
  program_.append_tensors(call.begin->arguments(), uses_);
  const size_t arguments = uses_.size();
  program_.append_tensors(*call.results, uses_);
  for (size_t i = 0; i < uses_.size(); ++i) {
    const TensorUse& use = uses_[i];
    const size_t storage = index_of(use.storage);
    // The innermost call to give a result a history knows best what it depends on.
    const bool is_new =
        i >= arguments && use.tensor->requires_grad() && storage >= first && !settled_[storage];
    const bool is_updated = i < arguments && call.writes(use) && call.begin->has_sequence();
    if (is_new || (is_updated && !frozen_.is_parameter(use))) {
      settle(use.storage, is_severed(id), event);
    }
  }
}

void GradientFlow::settle(StorageId storage, bool is_lost, int event) {
  if (storage == StorageId::kNone) return;
  int& until = lost_until_[index_of(storage)];
  if (!is_lost) {
    until = std::min(until, event);
  } else if (!settled_[index_of(storage)]) {
    until = std::numeric_limits<int>::max();
  }
  settled_[index_of(storage)] = true;
}

}  // namespace vramcast
