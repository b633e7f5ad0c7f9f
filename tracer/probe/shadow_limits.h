#pragma once

// How much is computed. Activations are floating-point, and free only while they are not computed.
// Labels, masks and indices are not, and decide shapes, so they get far more room. So do floats
// that take no gradient and come from known ones by cheap steps, as anchors and overlaps do.

#include "tracer/probe/known_values.h"
#include "tracer/probe/operands.h"
#include "tracer/probe/operator_table.h"
#include "tracer/probe/phase.h"

namespace vramcast::probe {

enum class Room { kUsual, kAmple };

inline bool is_small(size_t bytes, bool integral, Room room) {
  constexpr size_t kLoneBytes = 256;  // half of the allocator's least block
  constexpr size_t kUsualBytes = size_t{1} << 20U;
  constexpr size_t kAmpleBytes = size_t{32} << 20U;
  // Of all that is held at once. Floats give way first, and large tensors before small ones.
  constexpr std::int64_t kFloatingBudget = std::int64_t{256} << 20U;
  constexpr std::int64_t kIntegralBudget = std::int64_t{896} << 20U;
  constexpr std::int64_t kReserveForSmall = std::int64_t{128} << 20U;
  if (bytes <= kLoneBytes || computing_everything) return true;
  const std::int64_t left = (integral ? kIntegralBudget : kFloatingBudget) - bytes_with_values();
  if (bytes <= kUsualBytes) return left + kReserveForSmall > 0;
  return bytes <= kAmpleBytes && (integral || room == Room::kAmple) && left > 0;
}

// An optimizer's bytes are its state, rounded.
inline bool decides_shapes(c10::ScalarType type) {
  const bool is_rounded =
      current_phase == Phase::kOptimizer && (type == at::kByte || type == at::kChar);
  return !is_rounded && c10::isIntegralType(type, /*includeBool=*/true);
}

inline bool is_small(const at::Tensor& tensor, Room room = Room::kUsual) {
  if (tensor.is_sparse()) {
    const auto [indices, values] = sparse_parts(tensor);
    return indices.defined() && is_small(indices, room) && is_small(values, room);
  }
  return is_plain(tensor) && is_small(tensor.nbytes(), decides_shapes(tensor.scalar_type()),
                                      tensor.requires_grad() ? Room::kUsual : room);
}

}  // namespace vramcast::probe
