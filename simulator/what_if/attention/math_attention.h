#pragma once

// Attention as PyTorch's math backend does it: in floats, with every score written out.

#include <array>

#include "simulator/what_if/reference_counts.h"

namespace vramcast {

class MathAttention {
 public:
  // The query, key and value are indexed by batch, head, position and feature.
  MathAttention(TraceRewriter& out, ReferenceCounts& counts, std::array<NewTensor, 3> inputs,
                bool drops_out)
      : out_(out), counts_(counts), inputs_(std::move(inputs)), drops_out_(drops_out) {}

  // The caller is left holding what these return. The gradients are in the order of the inputs.
  NewTensor forward(bool saves);
  std::array<NewTensor, 3> backward(const NewTensor& gradient);

  // Autograd drops the node.
  void release();

 private:
  enum class Type { kBool, kFloat, kOfInputs };

  // With as many heads as the query.
  [[nodiscard]] pb::Tensor expanded(const pb::Tensor& input) const;
  [[nodiscard]] pb::Tensor scores() const;
  NewTensor make(std::string_view op, const NewTensor& from, pb::Tensor shape,
                 Type type = Type::kFloat);
  NewTensor replace(std::string_view op, const NewTensor& from, const pb::Tensor& shape,
                    Type type = Type::kFloat);
  void save(const NewTensor& tensor);
  void unsave_last(size_t count);

  TraceRewriter& out_;
  ReferenceCounts& counts_;
  std::array<NewTensor, 3> inputs_;
  bool drops_out_;
  bool saves_ = false;
  std::vector<NewSave> saved_;
};

}  // namespace vramcast
