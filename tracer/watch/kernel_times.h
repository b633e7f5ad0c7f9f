#pragma once

#include <cstdint>

namespace vramcast::device {

// Has CUPTI time kernels, copies and fills on the GPU. False if it will not.
bool start_timing();

// The number under which a launch's time will be reported, or 0 once enough have been timed.
std::uint32_t timed_launch(std::uint32_t correlation);

// Reports the times of the work that has finished.
void flush_times();

}  // namespace vramcast::device
