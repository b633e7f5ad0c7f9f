#pragma once

#include <string>

#include "simulator/timing/step_time.h"

namespace vramcast::cli {

std::string bound_name(Bound bound);

// To about three figures: "370 ms", "1.25 s".
std::string duration_text(double seconds);

// A second; "-" if the batch size is not known.
std::string samples_text(const StepTime& time);

void print_time(const StepTime& time, bool runs_out);

}  // namespace vramcast::cli
