#pragma once

#include <optional>
#include <vector>

#include "program/program.h"

namespace vramcast {

// By call: whether selective recomputation keeps its results. These are the products and
// convolutions as they are below autograd, where kept_products.py meets them.
std::vector<bool> kept_products(const Program& program);

// The storage that this call adds to in place, if it would make a new one in a selective run.
// PyTorch adds a linear layer's bias, and attention's mask, out of place under a dispatch mode.
std::optional<StorageId> sum_made_apart(const Program& program, int begin);

}  // namespace vramcast
