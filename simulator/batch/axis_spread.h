#pragma once

// Finds every storage that grows with some size, given a few that are known to.
//
// A trace has one value of that size, and a number alone does not say what it stands for: 64 may be
// the batch or a layer's width. But operators tie dimensions together. A product's rows are those
// of its left operand, and a pointwise operator's dimensions are its result's. So an *axis* that is
// marked on a storage is carried along those ties, forwards and backwards, until nothing changes.
// Marks are kept on storages, by stride, so that views need no rules. Parameters, their gradients,
// their state and autocast's copies of them are *fixed*, and take no mark.
//
// Where an operator has no rule, or for a temporary within one, the shape is compared with those of
// its arguments. That can miss, and BatchAnalysis treats what is left as a guess.
//
// It assumes that a size enters each dimension linearly, and that the program takes the same path
// at any size. A storage with two marks then grows with the square.

#include <map>
#include <set>
#include <vector>

#include "simulator/batch/batch_seeds.h"

namespace vramcast {

class AxisSpread {
 public:
  // `is_single`: the axis has a length of one.
  AxisSpread(const Program& program, bool is_single);

  BatchAxes& axes() { return axes_; }
  void spread();

  [[nodiscard]] bool takes_batch(const Call& call) const;
  // Whether the rules say all there is to say of a call's results.
  [[nodiscard]] bool has_rule(CallId call) const { return has_rule_[static_cast<size_t>(call)]; }
  // Null if it never was a tensor.
  [[nodiscard]] const pb::Tensor* shape_of(StorageId storage) const {
    return first_uses_[index_of(storage)].tensor;
  }
  [[nodiscard]] bool is_parameter_size(std::int64_t elements) const {
    return parameter_sizes_.contains(elements);
  }

 private:
  void find_first_uses();
  void fix_parameters();
  bool match_shape(const TensorUse& made, CallId producer);

  const Program& program_;
  bool is_single_;
  BatchAxes axes_;
  std::vector<TensorUse> first_uses_;                    // by storage
  std::vector<bool> has_rule_;                           // by call
  std::map<CallId, std::vector<TensorUse>> selections_;  // what a call found by applying a mask
  std::set<std::int64_t> parameter_sizes_;               // in elements
};

}  // namespace vramcast
