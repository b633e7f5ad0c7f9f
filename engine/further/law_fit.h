#pragma once

#include <span>

#include "simulator/laws/laws.h"

namespace vramcast {

struct Measurement {
  double value;  // of the size
  double bytes;
};

// The simplest polynomial that passes through all of them, with one to spare as a check. Failing
// that, the nearest power, with its error. The first is the traced one, at which the law gives 1.
// It has no coefficients if nothing comes near.
Law fit_law(std::span<const Measurement> measured);

}  // namespace vramcast
