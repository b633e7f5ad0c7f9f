#include "tracer/cudnn/matrix_product.h"

#include <cudnn.h>

namespace vramcast {
namespace {

// On an A100 and an H200, images of 13 × 13 pixels and more went to cuBLAS, and 7 × 7 did not. In
// between, the line is drawn where a sample fills one tile of a product.
constexpr std::int64_t kFewestPixels = 128;

}  // namespace

std::optional<std::int64_t> matrix_product_workspace(const Convolution& convolution) {
  const auto& [sizes, strides, alignment, type] = convolution.input;
  std::int64_t pixels = 1;
  for (size_t i = 0; i < static_cast<size_t>(convolution.spatial_dimensions); ++i) {
    const bool is_pointwise = convolution.filter.sizes.at(i + 2) == 1 &&
                              convolution.stride.at(i) == 1 && convolution.padding.at(i) == 0;
    if (!is_pointwise) return std::nullopt;
    pixels *= sizes.at(i + 2);
  }
  const bool is_grouped = convolution.filter.sizes[1] != sizes[1];
  if (is_grouped || strides[1] != pixels || pixels < kFewestPixels) return std::nullopt;
  if (convolution.direction != Convolution::Direction::kBackwardFilter) return 0;

  // Each sample's gradient is written out, in no less than single precision, to be added up.
  const std::int64_t element_bytes = type == CUDNN_DATA_DOUBLE ? 8 : 4;
  return sizes[0] * convolution.filter.sizes[0] * sizes[1] * element_bytes;
}

}  // namespace vramcast
