#pragma once

#include <vector>

#include "tracer/cudnn/convolution.h"
#include "tracer/cudnn/cudnn_library.h"

namespace vramcast {

// What a plan that asks for `bytes` takes on a GPU, where a leaner engine may stand before it.
std::int64_t workspace_on_gpu(const CudnnLibrary& cudnn, const Convolution& convolution,
                              std::int64_t bytes);

// The distinct workspace sizes that PyTorch would try to allocate for the convolution, in order:
// the heuristic's plans, then the fallback list's. Empty if cuDNN has no plan. A real GPU
// takes a handle.
std::vector<std::int64_t> workspace_ladder(const CudnnLibrary& cudnn,
                                           const Convolution& convolution,
                                           cudnnHandle_t handle = nullptr);

}  // namespace vramcast
