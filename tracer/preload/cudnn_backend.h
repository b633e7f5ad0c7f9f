#pragma once

// What cudnn_backend.cpp leaves to the library that it is part of.

#include "tracer/cudnn/cudnn_library.h"

namespace vramcast::device {

// Called once. Null if there is no cuDNN that will do.
std::unique_ptr<CudnnLibrary> open_cudnn();

cudnnStatus_t run_plan(const CudnnLibrary& cudnn, cudnnHandle_t handle,
                       cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t variant_pack);

}  // namespace vramcast::device
