#pragma once

// The work of matrix products, attention, recurrent layers and convolutions.

#include <optional>

#include "simulator/timing/sized_call.h"

namespace vramcast {

// Nothing if the call is no product, or its operands are not what the operator takes.
std::optional<Work> product_work(const SizedCall& call, std::string_view kernel,
                                 bool multiplies_in_tf32);

Work convolution_work(const pb::ConvolutionProblem& problem, double batch_ratio);

}  // namespace vramcast
