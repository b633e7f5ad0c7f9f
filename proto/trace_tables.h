#pragma once

// Looking things up in a valid trace.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "proto/trace.pb.h"

namespace vramcast {

// The ordinal of an allocation, from 1.
enum class StorageId : std::uint32_t { kNone = 0 };

constexpr size_t index_of(StorageId storage) { return static_cast<size_t>(storage); }

// The entry with a 1-based id; an empty one for 0.
template <typename Entry>
const Entry& entry(const google::protobuf::RepeatedPtrField<Entry>& table, std::uint32_t id) {
  static const Entry kEmpty;
  return id == 0 ? kEmpty : table.Get(static_cast<int>(id) - 1);
}

// A tensor among arguments or results.
struct TensorSlot {
  const pb::Tensor* tensor;
  int position;  // of the argument that is the tensor, or the list that holds it
};

// Depth first, which is the order of Operands.storages.
std::vector<TensorSlot> tensors_in(const pb::Values& values);

// The argument that the operator's schema calls `name`; None if there is none.
const pb::Value& argument(const pb::Operator& op, const pb::Values& values, std::string_view name);

// "train.py:41".
std::string frame_line(const pb::Trace& trace, const pb::Frame& frame);

// The same, for the innermost line of the user's own code, or failing that of a library other
// than PyTorch. Empty if the stack has neither.
std::string source_line(const pb::Trace& trace, std::uint32_t stack);

// "layer1.0.conv1 (Conv2d)", or only the class for a root.
std::string module_label(const pb::Module& module);

// "Float[16,3,224,224]".
std::string shape_label(const pb::Trace& trace, const pb::Tensor& tensor);

std::string phase_name(pb::Phase phase);

std::int64_t element_count(const pb::Tensor& tensor);

void renumber_storages(pb::Kernel& kernel, const auto& new_number) {
  if (kernel.has_shape()) {
    for (std::uint32_t& one : *kernel.mutable_shape()->mutable_storages()) one = new_number(one);
  } else if (kernel.has_collective()) {
    kernel.mutable_collective()->set_storage(new_number(kernel.collective().storage()));
  }
}

}  // namespace vramcast
