#pragma once

#include <sys/types.h>

#include <span>

#include "base/bytes.h"

namespace vramcast {

// Whether so little is left, on the machine or in our control group, that the kernel will soon
// start killing processes.
bool host_memory_is_running_out();

// The least of what the machine and our control groups have left.
Bytes host_memory_left();

// What the processes hold that is not backed by files. Memory that they share counts once only
// with `exactly`, which is slow.
Bytes host_memory_of(std::span<const pid_t> processes, bool exactly);

}  // namespace vramcast
