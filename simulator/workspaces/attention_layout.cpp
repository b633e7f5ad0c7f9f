#include "simulator/workspaces/attention_layout.h"

#include <set>

namespace vramcast {
namespace {

// Of a tensor that is indexed by batch, head, position and feature.
bool has_efficient_layout(const pb::Tensor& output) {
  if (output.strides_size() != 4) return true;
  std::int64_t expected = 1;
  for (const int dimension : {3, 1, 2, 0}) {
    if (output.sizes(dimension) > 1 && output.strides(dimension) != expected) return false;
    expected *= output.sizes(dimension);
  }
  return true;
}

}  // namespace

std::vector<StorageId> outputs_copied_from_efficient_attention(const Program& program) {
  std::set<StorageId> outputs;
  for (const Call& call : program.calls()) {
    if (call.is(Trait::kKeepsQueryLayout)) {
      const std::vector<TensorUse> results = program.tensors(*call.results);
      // In floats, it stands for the memory-efficient kernel already.
      if (!results.empty() && results[0].tensor->element_bytes() < 4 &&
          !has_efficient_layout(*results[0].tensor)) {
        outputs.insert(results[0].storage);
      }
    } else if (call.is(Trait::kClones) && call.place.phase != pb::BACKWARD) {
      // It is copied on any card.
      for (const TensorUse& source : program.tensors(call.begin->arguments())) {
        outputs.erase(source.storage);
      }
    }
  }
  return {outputs.begin(), outputs.end()};
}

}  // namespace vramcast
