#pragma once

// How PyTorch chooses the type of a result, given those of the arguments.

#include "simulator/what_if/precision/retyped_storages.h"

namespace vramcast {

class TypeRules {
 public:
  TypeRules(const Program& program, const RetypedStorages& storages)
      : program_(program), storages_(storages) {}

  // For an old storage that is being allocated. `dropped` is a type that only autocast brought in.
  [[nodiscard]] FloatType allocated_type(StorageId storage, StandIns stand_ins,
                                         FloatType dropped) const;

  // What autocast to `half` casts the call's arguments to; kNone if it leaves them.
  [[nodiscard]] FloatType argument_type(const Call& call, CastPolicy policy, FloatType half) const;

  // Whether autocast has the call return floats whatever it reads.
  [[nodiscard]] bool returns_floats(const Call& call, CastPolicy policy) const;

  // Whether the program itself called it, with a type.
  [[nodiscard]] bool states_type(const Call& call) const;

  // The first among `operands` that is of a floating type and on a GPU.
  [[nodiscard]] std::optional<TensorUse> first_float(const pb::Operands& operands) const;

 private:
  struct Promoted {
    FloatType was = FloatType::kNone;
    FloatType now = FloatType::kNone;
  };
  [[nodiscard]] Promoted promote(const Call& call, StandIns stand_ins) const;
  [[nodiscard]] bool is_nested(const Call& call) const;

  const Program& program_;
  const RetypedStorages& storages_;
};

}  // namespace vramcast
