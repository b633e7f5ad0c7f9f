#pragma once

// What a prediction for other sizes than the traced ones rests on.

#include "simulator/trial.h"

namespace vramcast {

// `used` is what shares of the peak are taken of.
void add_size_doubts(Simulator& simulator, const SizedRequests& sized, Bytes used,
                     std::vector<Doubt>& list);

}  // namespace vramcast
