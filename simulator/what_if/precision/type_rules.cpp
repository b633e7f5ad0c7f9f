#include "simulator/what_if/precision/type_rules.h"

#include <algorithm>

namespace vramcast {

std::optional<TensorUse> TypeRules::first_float(const pb::Operands& operands) const {
  for (const TensorUse& use : program_.tensors(operands)) {
    if (storages_.old_type(*use.tensor) != FloatType::kNone) return use;
  }
  return std::nullopt;
}

// Tensors without dimensions count only when there are no others. An empty result that is about to
// be resized has no storage to tell its new type.
TypeRules::Promoted TypeRules::promote(const Call& call, StandIns stand_ins) const {
  Promoted shaped;
  Promoted scalars;
  for (const TensorUse& use : program_.tensors(call.begin->arguments())) {
    if (use.storage == StorageId::kNone && element_count(*use.tensor) == 0) continue;
    Promoted& group = use.tensor->sizes().empty() ? scalars : shaped;
    group.was = std::max(group.was, storages_.old_type(*use.tensor));
    group.now = std::max(group.now, storages_.new_type(use, stand_ins));
  }
  return shaped.was == FloatType::kNone ? scalars : shaped;
}

bool TypeRules::is_nested(const Call& call) const {
  return call.place.call != CallId::kNone &&
         program_.call(call.place.call).op->kind() != pb::Operator::SCOPE;
}

// new_zeros() and its like pass on their tensor's own type, and so does to(device).
bool TypeRules::states_type(const Call& call) const {
  return !is_nested(call) && !call.is(Trait::kInheritsType) &&
         call.op->overload() != "dtype_layout" &&
         argument(*call.op, program_.arguments(call), "dtype").has_integer();
}

FloatType TypeRules::allocated_type(StorageId storage, StandIns stand_ins,
                                    FloatType dropped) const {
  const FloatType old = storages_.old_type(storage);
  if (old == FloatType::kNone) return old;
  const Call* call = &program_.call(program_.place(program_.allocation(storage).event).call);
  Promoted types = promote(*call, stand_ins);
  while (types.was == FloatType::kNone && is_nested(*call)) {
    call = &program_.call(call->place.call);
    types = promote(*call, stand_ins);
  }
  if (old == dropped) return types.now == dropped ? old : FloatType::kFloat;
  if (types.was == FloatType::kNone || (!is_half(old) && states_type(*call))) return old;

  // These follow their first argument, and keep their statistics in floats. Attention's
  // scalars are what it fills a mask with.
  const bool normalizes = call->is(Trait::kOfNorm);
  if (normalizes || call->is(Trait::kOfAttention)) {
    const std::optional<TensorUse> input = first_float(call->begin->arguments());
    const pb::Tensor& made = *storages_.shape_of(storage);
    if (!input || storages_.old_type(*input->tensor) != old) return old;
    const bool is_like_input =
        normalizes ? element_count(made) == element_count(*input->tensor)
                   : made.sizes().empty() || (made.sizes_size() == 4 && made.sizes(3) > 1);
    return is_like_input ? storages_.new_type(*input, stand_ins) : old;
  }
  return old == types.was ? types.now : old;
}

// An operator that gives another a type, as cross_entropy does log_softmax, gives its input's.
bool TypeRules::returns_floats(const Call& call, CastPolicy policy) const {
  const bool takes_type = policy == CastPolicy::kReduction || policy == CastPolicy::kSoftmax ||
                          policy == CastPolicy::kScan;
  return takes_type &&
         !(is_nested(call) && argument(*call.op, program_.arguments(call), "dtype").has_integer());
}

FloatType TypeRules::argument_type(const Call& call, CastPolicy policy, FloatType half) const {
  if (policy == CastPolicy::kLower) return half;
  if (policy == CastPolicy::kFloat) return FloatType::kFloat;
  if (policy == CastPolicy::kWidest) return std::min(promote(call, {}).now, FloatType::kFloat);
  const bool casts_first = policy == CastPolicy::kScan ||
                           (policy == CastPolicy::kSoftmax && half == FloatType::kBFloat16);
  return casts_first && returns_floats(call, policy) ? FloatType::kFloat : FloatType::kNone;
}

}  // namespace vramcast
