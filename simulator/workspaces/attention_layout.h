#pragma once

#include <vector>

#include "program/program.h"

namespace vramcast {

// The attention outputs that would be held twice in fp32, or on a card before Ampere. In order.
//
// Flash and cuDNN attention lay their output out like the query. The memory-efficient kernel, which
// those use instead, always puts the batch first and the heads after the positions. A program
// that used another layout as it came, as nn.MultiheadAttention does, then has to copy it.
std::vector<StorageId> outputs_copied_from_efficient_attention(const Program& program);

}  // namespace vramcast
