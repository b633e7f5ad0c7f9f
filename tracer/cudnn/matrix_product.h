#pragma once

#include <optional>

#include "tracer/cudnn/convolution.h"

namespace vramcast {

// With a GPU, cuDNN hands a channels-first 1×1 convolution to cuBLAS, as one product for each
// sample. Without one it lists only engines that first copy the operands to channels-last.
// This is the workspace of the engine that is missing, or nothing where that does not apply.
std::optional<std::int64_t> matrix_product_workspace(const Convolution& convolution);

}  // namespace vramcast
