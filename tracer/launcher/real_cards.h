#pragma once

#include <vector>

#include "simulator/catalogue/card.h"

namespace vramcast {

// The GPUs that CUDA shows to a program started from here. None where there is no driver, or one
// that does not work.
std::vector<Card> real_cards();

}  // namespace vramcast
