#pragma once

// Spreads the axes that are marked, forwards and backwards, along the dimensions that each operator
// ties together. Where an operator has no rule, shapes are compared with its arguments'.

#include <map>
#include <set>
#include <vector>

#include "simulator/batch/batch_seeds.h"

namespace vramcast {

class AxisSpread {
 public:
  // `is_single`: the axis has a length of one.
  AxisSpread(const CallTree& tree, bool is_single);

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

  const CallTree& tree_;
  bool is_single_;
  BatchAxes axes_;
  std::vector<TensorUse> first_uses_;                    // by storage
  std::vector<bool> has_rule_;                           // by call
  std::map<CallId, std::vector<TensorUse>> selections_;  // what a call found by applying a mask
  std::set<std::int64_t> parameter_sizes_;               // in elements
};

}  // namespace vramcast
