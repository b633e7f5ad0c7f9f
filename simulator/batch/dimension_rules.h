#pragma once

#include <span>
#include <vector>

#include "program/program.h"

namespace vramcast {

// A dimension of one of a call's tensors, which are numbered arguments first, then results.
struct DimensionRef {
  size_t tensor;
  int dimension;
};

// Two dimensions that must be the same size for the call to be valid, whatever the batch.
struct DimensionLink {
  DimensionRef from;
  DimensionRef to;
  bool proportional = false;  // `to` only grows with `from`, and not the other way round
};

struct DimensionRules {
  std::vector<DimensionLink> links;
  // Whether the links say all there is to say about the results. If not, their shapes are guessed.
  bool complete = false;
};

// Rules go by an operator's tags and parameter names where they can, so that they cover operators
// that this file has not heard of.
DimensionRules dimension_rules(const Call& call, const pb::Values& arguments,
                               std::span<const TensorUse> tensors, size_t argument_count);

bool same_sizes(const pb::Tensor& one, const pb::Tensor& other);

// For each dimension of a tensor of that rank, whether the call's `dim` argument names it. With
// none, or an empty list, all are named.
std::vector<bool> named_dimensions(const pb::Operator& op, const pb::Values& arguments, int rank);

}  // namespace vramcast
