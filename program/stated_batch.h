#pragma once

// Whether a command ran at the batch size that `--bs` stated.
//
// A model is often not given the batch as it is. It may get a part of it (gradient accumulation,
// one rank's share), a multiple (several views of a sample, a clip's frames), or have it second
// (sequences). So every such reading is tried, and the answer is no only if none of them holds.

#include <optional>
#include <string>

#include "program/model_inputs.h"

namespace vramcast {

// What was stated and what ran, in words. Nothing if they agree, or if the trace cannot tell.
std::optional<std::string> batch_mismatch(const Program& program, const ModelInputs& inputs);

}  // namespace vramcast
