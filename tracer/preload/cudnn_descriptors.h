#pragma once

// Follows the backend descriptors that PyTorch builds, to tell which convolution a plan runs.

#include <cudnn.h>

#include <optional>

#include "tracer/cudnn/convolution.h"

namespace vramcast::device {

void descriptor_created(cudnnBackendDescriptor_t descriptor, cudnnBackendDescriptorType_t type);
void descriptor_destroyed(cudnnBackendDescriptor_t descriptor);
void attribute_set(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                   cudnnBackendAttributeType_t type, std::int64_t count, const void* values);
void descriptor_finalized(cudnnBackendDescriptor_t descriptor);

// A heuristic's results are engine configurations for its problem.
void inherit_problem(cudnnBackendDescriptor_t heir, cudnnBackendDescriptor_t from);

// Nothing for a graph that is not a single convolution.
std::optional<Convolution> problem_of(cudnnBackendDescriptor_t descriptor);

const void* workspace_of(cudnnBackendDescriptor_t variant_pack);

// Of an execution plan; null for any other descriptor.
cudnnBackendDescriptor_t config_of(cudnnBackendDescriptor_t plan);

}  // namespace vramcast::device
