#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <c10/util/SmallVector.h>

#include <span>
#include <string_view>
#include <vector>

#include "tracer/recorder/recorder.h"

namespace vramcast::probe {

using Values = std::span<const c10::IValue>;

// A dense tensor with sizes and memory of its own: not sparse, nested, fake or wrapped. Only such
// a tensor can be inspected without running Python or throwing.
bool is_plain(const at::Tensor& tensor);

// Where the storage of a plain CUDA tensor starts, which is the address that the allocator handed
// out. Null for any other tensor.
const void* storage_address(const at::Tensor& tensor);

// The indices and the values of a sparse COO tensor, without an operator call.
std::pair<at::Tensor, at::Tensor> sparse_parts(const at::Tensor& tensor);

template <typename Visit>
void for_each_tensor(const c10::IValue& value, const Visit& visit) {
  if (value.isTensor()) {
    if (value.toTensor().defined()) visit(value.toTensor());
  } else if (value.isList()) {
    for (const c10::IValue& item : value.toListRef()) for_each_tensor(item, visit);
  }
}

inline std::uint32_t string_id(std::string_view text) {
  return vramcast_string(text.data(), text.size());
}

std::uint32_t type_name_id(c10::ScalarType type);

// Builds the recorder's encoding of a list of values.
class OperandEncoder {
 public:
  // The calling thread's encoder, as it was left or emptied.
  static OperandEncoder& current();
  static OperandEncoder& fresh();

  OperandEncoder& add(const at::Tensor& tensor);
  OperandEncoder& add(Values values);
  void add_edge(std::uint32_t node, std::uint32_t input) { words_.append({node, input}); }

  // Whether any value is a CUDA tensor or device.
  [[nodiscard]] bool mentions_cuda() const { return mentions_cuda_; }

  // Valid until the next fresh().
  const EncodedOperands* encoded();

 private:
  void add_value(const c10::IValue& value);
  void add_word(ValueTag tag, std::int64_t word) {
    words_.push_back(tag);
    words_.push_back(word);
  }

  c10::SmallVector<std::int64_t, 0> words_;
  std::vector<const void*> storages_;
  bool mentions_cuda_ = false;
  EncodedOperands encoded_{};
};

}  // namespace vramcast::probe
