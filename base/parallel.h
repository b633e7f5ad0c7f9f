#pragma once

#include <cstddef>
#include <functional>

namespace vramcast {

size_t usable_cores();

// Calls `task` with 0 to `count` - 1, on every core that this process may use. Once a call throws,
// no more are begun, and the exception of the lowest number is thrown on.
void for_each_in_parallel(size_t count, const std::function<void(size_t)>& task);

}  // namespace vramcast
