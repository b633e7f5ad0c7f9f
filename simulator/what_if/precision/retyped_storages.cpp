#include "simulator/what_if/precision/retyped_storages.h"

#include <algorithm>

#include "simulator/batch/dimension_rules.h"

namespace vramcast {
namespace {

bool same_strides(const pb::Tensor& one, const pb::Tensor& other) {
  return std::ranges::equal(one.strides(), other.strides());
}

}  // namespace

RetypedStorages::RetypedStorages(const Program& program, TraceRewriter& out,
                                 ReferenceCounts& counts, OldHolders& holders)
    : program_(program),
      out_(out),
      counts_(counts),
      holders_(holders),
      types_(program.trace()),
      shapes_(program.allocations().size()),
      sources_(program.allocations().size()) {
  for (const pb::Event& event : program.trace().events()) {
    if (!event.has_operator_begin() && !event.has_operator_end()) continue;
    uses_.clear();
    program.append_tensors(event.has_operator_end() ? event.operator_end().results()
                                                    : event.operator_begin().arguments(),
                           uses_);
    for (const TensorUse& use : uses_) {
      const pb::Tensor*& shape = shapes_[index_of(use.storage)];
      if (shape == nullptr && use.storage != StorageId::kNone) shape = use.tensor;
    }
  }
}

FloatType RetypedStorages::old_type(StorageId old) const {
  return shape_of(old) == nullptr ? FloatType::kNone : old_type(*shape_of(old));
}

FloatType RetypedStorages::type_of(NewStorage storage) const {
  const auto index = static_cast<size_t>(storage);
  return index < new_types_.size() ? new_types_[index] : FloatType::kNone;
}

void RetypedStorages::set_type(NewStorage storage, FloatType type) {
  new_types_.resize(std::max(new_types_.size(), static_cast<size_t>(storage) + 1));
  new_types_[static_cast<size_t>(storage)] = type;
}

// Several views of one storage may each have been cast.
NewStorage RetypedStorages::storage_of(const TensorUse& use, StandIns stand_ins) const {
  NewStorage storage = out_.bound(use.storage);
  int best = -1;
  for (const StandIn& one : stand_ins) {
    if (one.old.storage != use.storage) continue;
    const int likeness = (one.old.tensor->offset() == use.tensor->offset() ? 2 : 0) +
                         (same_strides(*one.old.tensor, *use.tensor) ? 1 : 0);
    if (likeness > best) storage = one.cast;
    best = std::max(best, likeness);
  }
  return storage;
}

FloatType RetypedStorages::new_type(const TensorUse& use, StandIns stand_ins) const {
  const FloatType old = old_type(*use.tensor);
  const FloatType now = type_of(storage_of(use, stand_ins));
  // A view of the bytes as another type keeps that type.
  return old != old_type(use.storage) || now == FloatType::kNone ? old : now;
}

void RetypedStorages::allocate(int event, FloatType type) {
  const StorageId old = out_.made_by(event);
  pb::Allocate& request = *out_.copy(event).mutable_allocate();
  if (const FloatType was = old_type(old); type != was) {
    request.set_bytes(std::max<std::int64_t>(request.bytes() * width_of(type) / width_of(was), 1));
  }
  set_type(out_.bound(old), type);
  holders_.adopt(old, out_.bound(old));
}

NewTensor RetypedStorages::tensor(const TensorUse& use) {
  return {with_type(out_, *use.tensor, new_type(use)), out_.bound(use.storage)};
}

NewStorage RetypedStorages::cast(const TensorUse& use, FloatType type,
                                 std::optional<std::int64_t> sequence) {
  const NewTensor source = tensor(use);
  out_.begin_operator("aten::_to_copy", {&source, 1});
  if (sequence) {
    pb::OperatorBegin& begin = *out_.trace().mutable_events()->rbegin()->mutable_operator_begin();
    begin.set_sequence(*sequence);
    begin.set_grad_enabled(true);
  }
  const Bytes bytes = Bytes(width_of(type)).times(static_cast<double>(element_count(*use.tensor)));
  const NewTensor result = {with_type(out_, *use.tensor, type),
                            out_.allocate(bytes, source.storage)};
  const std::array both = {result, source};
  out_.begin_operator("aten::copy_", both);
  out_.launch("copy", out_.request_of(result.storage).stream());
  out_.end_operator({&result, 1});
  out_.end_operator({&result, 1});
  set_type(result.storage, type);
  counts_.take_over(result.storage);
  return result.storage;
}

void RetypedStorages::alias(const TensorUse& result, const TensorUse& source, StandIns stand_ins) {
  holders_.adopt(result.storage, storage_of(source, stand_ins));
  if (!same_strides(*result.tensor, *source.tensor)) {
    sources_[index_of(result.storage)] = source.tensor;
  }
}

void RetypedStorages::rewrite(pb::Values& values, const TensorUse*& use, StandIns stand_ins) {
  for (pb::Value& value : *values.mutable_items()) {
    if (value.has_list()) rewrite(*value.mutable_list(), use, stand_ins);
    if (!value.has_tensor()) continue;
    pb::Tensor& tensor = *value.mutable_tensor();
    // The strides of a compact copy would misplace the batch in the storage that it was cut from.
    if (const pb::Tensor* source = sources_[index_of(use->storage)]) {
      tensor.clear_strides();
      if (same_sizes(tensor, *source)) *tensor.mutable_strides() = source->strides();
    }
    const FloatType type = new_type(*use++, stand_ins);
    if (type != FloatType::kNone) tensor = with_type(out_, tensor, type);
  }
}

pb::Operands RetypedStorages::operands(const pb::Operands& old, StandIns stand_ins) {
  pb::Operands made;
  uses_.clear();
  program_.append_tensors(old, uses_);
  std::string types;
  bool differs = false;
  bool has_other_layout = false;
  for (const TensorUse& use : uses_) {
    made.add_storages(static_cast<std::uint32_t>(storage_of(use, stand_ins)));
    const FloatType type = new_type(use, stand_ins);
    types.push_back(static_cast<char>(type));
    differs |= type != old_type(*use.tensor);
    has_other_layout |= sources_[index_of(use.storage)] != nullptr;
  }
  const auto rewritten = [&] {
    pb::Values values = entry(program_.trace().values(), old.values());
    const TensorUse* first = uses_.data();
    rewrite(values, first, stand_ins);
    return out_.values(values);
  };
  if (has_other_layout) {
    made.set_values(rewritten());
  } else if (differs) {
    std::uint32_t& known = values_[{old.values(), std::move(types)}];
    if (known == 0) known = rewritten();
    made.set_values(known);
  } else {
    made.set_values(old.values());
  }
  return made;
}

}  // namespace vramcast
