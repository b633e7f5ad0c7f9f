#pragma once

// What sets some cards apart from one that anybody could rent or buy for its memory.

#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast {

// It has no memory of its own, so all that the host uses is missing from its capacity.
bool shares_host_memory(const Card& card);

// Whether advice may propose it as a larger card. A MIG slice, a laptop's chip, a card for one
// country or one that shares the host's memory is only used by those who name it.
bool may_be_suggested(const Gpu& gpu);

}  // namespace vramcast
