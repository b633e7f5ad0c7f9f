#pragma once

#include <span>

#include "simulator/what_if/old_holders.h"
#include "simulator/what_if/precision/float_types.h"

namespace vramcast {

// A cast that stands in for an old tensor, within one call and its backward pass.
struct StandIn {
  TensorUse old;
  NewStorage cast;
  std::optional<std::int64_t> sequence;  // of its backward node, if it has one to come
};
using StandIns = std::span<const StandIn>;

// The type of every storage, old and new, and so of every tensor in the new trace.
class RetypedStorages {
 public:
  RetypedStorages(const Program& program, TraceRewriter& out, ReferenceCounts& counts,
                  OldHolders& holders);

  // The first tensor that was seen in an old storage; null for a bare workspace.
  [[nodiscard]] const pb::Tensor* shape_of(StorageId old) const { return shapes_[index_of(old)]; }
  [[nodiscard]] FloatType old_type(const pb::Tensor& tensor) const { return types_.of(tensor); }
  [[nodiscard]] FloatType old_type(StorageId old) const;
  [[nodiscard]] FloatType type_of(NewStorage storage) const;
  [[nodiscard]] FloatType new_type(const TensorUse& use, StandIns stand_ins = {}) const;
  [[nodiscard]] NewStorage storage_of(const TensorUse& use, StandIns stand_ins) const;

  // Copies an old allocation, sized for `type`.
  void allocate(int event, FloatType type);

  // Writes a conversion, and returns its result, which the caller holds.
  NewStorage cast(const TensorUse& use, FloatType type, std::optional<std::int64_t> sequence = {});

  // A conversion is left out, so that its result is its source.
  void alias(const TensorUse& result, const TensorUse& source, StandIns stand_ins);

  [[nodiscard]] NewTensor tensor(const TensorUse& use);
  pb::Operands operands(const pb::Operands& old, StandIns stand_ins);

 private:
  void set_type(NewStorage storage, FloatType type);
  void rewrite(pb::Values& values, const TensorUse*& use, StandIns stand_ins);

  const Program& program_;
  TraceRewriter& out_;
  ReferenceCounts& counts_;
  OldHolders& holders_;
  FloatTypes types_;
  std::vector<const pb::Tensor*> shapes_;   // by old storage
  std::vector<const pb::Tensor*> sources_;  // the same: for an alias of another layout, its source
  std::vector<FloatType> new_types_;        // by new storage
  std::map<std::pair<std::uint32_t, std::string>, std::uint32_t> values_;
  std::vector<TensorUse> uses_;
};

}  // namespace vramcast
