#pragma once

#include <string>

#include "base/text.h"
#include "simulator/timing/step_time.h"

namespace vramcast::cli {

std::string bound_name(Bound bound);

// A second; "-" if the batch size is not known.
std::string samples_text(const StepTime& time);

void print_time(const StepTime& time, bool runs_out);

}  // namespace vramcast::cli
