#pragma once

#include <array>
#include <cstdint>

namespace vramcast {

// pb::ConvolutionProblem as plain data, for the virtual device, which does not link protobuf.
struct Convolution {
  static constexpr int kMostDimensions = 5;
  using Numbers = std::array<std::int64_t, kMostDimensions>;

  enum class Direction { kForward, kBackwardData, kBackwardFilter };

  struct Operand {
    Numbers sizes{};
    Numbers strides{};
    std::int64_t alignment = 0;
    std::int32_t type = 0;
    bool operator==(const Operand&) const = default;
  };

  // torch.backends.cudnn
  struct Settings {
    bool allow_tf32 = false;
    bool deterministic = false;
    bool benchmark = false;
    bool operator==(const Settings&) const = default;
  };

  Direction direction = Direction::kForward;
  std::int64_t spatial_dimensions = 0;  // the operands have two more
  Operand input, filter, output;
  Numbers padding{}, stride{}, dilation{};
  std::int32_t compute_type = 0;
  std::int32_t heuristic_mode = 0;
  Settings settings;

  bool operator==(const Convolution&) const = default;
};

}  // namespace vramcast
