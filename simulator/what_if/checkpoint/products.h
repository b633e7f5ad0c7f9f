#pragma once

#include <vector>

#include "simulator/call_tree.h"

namespace vramcast {

// By call: whether selective recomputation keeps its results. These are the products and
// convolutions as they are below autograd, where kept_products.py meets them.
std::vector<bool> kept_products(const CallTree& tree);

}  // namespace vramcast
