#include "simulator/batch/axis_spread.h"

#include <algorithm>

#include "simulator/batch/dimension_rules.h"

namespace vramcast {
namespace {

// A call that moves data, with its rules.
struct RuledCall {
  CallId id;
  std::vector<TensorUse> tensors;
  const DimensionRules* rules;
};

bool carry(BatchAxes& axes, const TensorUse& from, int from_dimension, const TensorUse& to,
           int to_dimension, bool proportional) {
  if (axes.axis_count(from.storage) == 0) return false;
  for (BatchDimension batch : axes.dimensions(from)) {
    if (batch.dimension != from_dimension) continue;
    batch.dimension = to_dimension;
    if (proportional)
      batch.extent = (to.tensor->sizes(to_dimension) + batch.inner - 1) / batch.inner;
    if (proportional && batch.extent <= 1)
      batch = {to_dimension, 1, to.tensor->sizes(to_dimension)};
    return axes.mark(to, batch);
  }
  return false;
}

bool apply(BatchAxes& axes, const RuledCall& call, bool batch_of_one) {
  bool changed = false;
  for (const auto& [from, to, proportional] : call.rules->links) {
    const TensorUse& source = call.tensors[from.tensor];
    const TensorUse& target = call.tensors[to.tensor];
    if (source.storage == target.storage) continue;
    changed |= carry(axes, source, from.dimension, target, to.dimension, proportional);
    // A dimension of 1 may be a broadcast, unless the shapes are the same throughout.
    const bool may_broadcast = batch_of_one && source.tensor->sizes(from.dimension) == 1 &&
                               !same_sizes(*source.tensor, *target.tensor);
    if (!proportional && !may_broadcast) {
      changed |= carry(axes, target, to.dimension, source, from.dimension, false);
    }
  }
  return changed;
}

// Whether some leading dimensions of the tensor, up to `least` or beyond, multiply to `product`.
bool is_flattening(const pb::Tensor& tensor, int least, std::int64_t product) {
  std::int64_t leading = 1;
  for (int d = 0; d < tensor.sizes_size(); ++d) {
    leading *= tensor.sizes(d);
    if (d >= least && leading == product) return true;
  }
  return false;
}

}  // namespace

AxisSpread::AxisSpread(const Program& program, bool is_single)
    : program_(program),
      is_single_(is_single),
      axes_(program.allocations().size(), is_single),
      first_uses_(program.allocations().size()),
      has_rule_(program.calls().size()) {
  find_first_uses();
  fix_parameters();
}

bool AxisSpread::takes_batch(const Call& call) const {
  return std::ranges::any_of(call.begin->arguments().storages(), [&](std::uint32_t storage) {
    return axes_.axis_count(static_cast<StorageId>(storage)) > 0;
  });
}

// A storage's shape is best told by the result of the call that it was made for, since `empty`
// may have made it flat.
void AxisSpread::find_first_uses() {
  std::vector<TensorUse> results;
  for (size_t id = 1; id < program_.calls().size(); ++id) {
    results.clear();
    program_.append_tensors(*program_.calls()[id].results, results);
    for (const TensorUse& use : results) {
      TensorUse& first = first_uses_[index_of(use.storage)];
      if (use.storage == StorageId::kNone || first.tensor != nullptr) continue;
      const auto call = static_cast<CallId>(id);
      if (program_.producer(use.storage) == call ||
          program_.place(program_.allocation(use.storage).event).call == call) {
        first = use;
      }
    }
  }
}

void AxisSpread::fix_parameters() {
  for (const Declaration& one : program_.declarations()) {
    if (one.kind == pb::Role::BATCH_INPUT) continue;
    axes_.fix(one.tensor.storage);
    parameter_sizes_.insert(element_count(*one.tensor.tensor));
  }
  // Autocast's copies of weights, and the gradients of those copies.
  for (const Call& call : program_.calls()) {
    if (!call.is(Trait::kConverts)) continue;
    const auto source = program_.tensors(call.begin->arguments());
    const auto copy = program_.tensors(*call.results);
    if (source.empty() || copy.empty() || source[0].storage == StorageId::kNone) continue;
    const Bytes copied(element_count(*source[0].tensor) * source[0].tensor->element_bytes());
    if (copied != program_.allocation(source[0].storage).bytes) continue;
    if (axes_.is_fixed(source[0].storage)) axes_.fix(copy[0].storage);
    if (axes_.is_fixed(copy[0].storage)) axes_.fix(source[0].storage);
  }
}

void AxisSpread::spread() {
  // Every step repeats the same few hundred combinations of operator and shapes.
  std::map<std::array<std::uint32_t, 3>, DimensionRules> known_rules;
  std::vector<RuledCall> ruled;
  selections_.clear();
  for (size_t id = 1; id < program_.calls().size(); ++id) {
    const Call& call = program_.calls()[id];
    if (!call.launches || call.place.phase == pb::OPTIMIZER) continue;
    std::vector<TensorUse> tensors = program_.tensors(call.begin->arguments());
    const size_t argument_count = tensors.size();
    program_.append_tensors(*call.results, tensors);
    const auto [rules, is_new] = known_rules.try_emplace(
        {call.begin->operator_(), call.begin->arguments().values(), call.results->values()});
    if (is_new) {
      rules->second = dimension_rules(call, program_.arguments(call), tensors, argument_count);
    }
    has_rule_[id] = rules->second.complete;
    if (call.is(Trait::kFindsNonzero) && argument_count < tensors.size()) {
      selections_[call.place.call].push_back(tensors[argument_count]);
    }
    ruled.push_back({static_cast<CallId>(id), std::move(tensors), &rules->second});
  }

  // Storages by the call that made them, to be matched once its arguments are known.
  std::vector<std::vector<StorageId>> made_by(program_.calls().size());
  for (size_t storage = 1; storage < first_uses_.size(); ++storage) {
    if (first_uses_[storage].tensor == nullptr) continue;
    const auto id = static_cast<StorageId>(storage);
    made_by[static_cast<size_t>(program_.producer(id))].push_back(id);
  }

  for (bool changed = true; changed;) {
    changed = false;
    for (const RuledCall& call : ruled) {
      changed |= apply(axes_, call, is_single_);
      for (const StorageId storage : made_by[static_cast<size_t>(call.id)]) {
        changed |= match_shape(first_uses_[index_of(storage)], call.id);
      }
    }
    for (auto call = ruled.rbegin(); call != ruled.rend(); ++call) {
      changed |= apply(axes_, *call, is_single_);
    }
  }
}

// For a result that no rule covers, or a temporary within a call.
bool AxisSpread::match_shape(const TensorUse& made, CallId producer) {
  const Call& call = program_.call(producer);
  if (axes_.axis_count(made.storage) > 0 || axes_.is_fixed(made.storage) || !takes_batch(call)) {
    return false;
  }
  const auto& returned = call.results->storages();
  const bool is_result = std::ranges::find(returned, index_of(made.storage)) != returned.end();
  if (is_result && has_rule_[static_cast<size_t>(producer)]) return false;

  const pb::Tensor& shape = *made.tensor;
  std::vector<TensorUse> arguments = program_.tensors(call.begin->arguments());
  if (const auto found = selections_.find(producer); found != selections_.end()) {
    arguments.insert(arguments.begin(), found->second.begin(), found->second.end());
  }
  // The shape of an argument settles it either way: a weight's gradient is like the weight.
  for (const TensorUse& like : arguments) {
    if (!same_sizes(shape, *like.tensor)) continue;
    bool changed = false;
    for (const BatchDimension& batch : axes_.dimensions(like)) changed |= axes_.mark(made, batch);
    return changed;
  }
  for (const TensorUse& source : arguments) {
    for (const BatchDimension& batch : axes_.dimensions(source)) {
      const std::int64_t size = source.tensor->sizes(batch.dimension);
      if (batch.dimension < shape.sizes_size() && shape.sizes(batch.dimension) == size) {
        return axes_.mark(made, batch);
      }
      const auto same = std::ranges::find(shape.sizes(), size);
      if (call.is(Trait::kIndexes) && same != shape.sizes().end()) {
        const auto dimension = static_cast<int>(same - shape.sizes().begin());
        return axes_.mark(made, {dimension, batch.inner, batch.extent});
      }
      if (shape.sizes_size() > 0 &&
          is_flattening(*source.tensor, batch.dimension, shape.sizes(0))) {
        return axes_.mark(made, {0, shape.sizes(0) / batch.extent, batch.extent});
      }
    }
  }
  return false;
}

}  // namespace vramcast
