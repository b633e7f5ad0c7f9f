#pragma once

#include <cstdint>

namespace vramcast::probe {

struct OperatorHooks {
  bool record;
  bool shadow;  // only for the virtual device
};
void hook_operators(OperatorHooks hooks);

// From here on operators are only shadowed. Python may be shutting down.
void stop_recording_operators();

// The Python stack of the outermost operator that this thread is in.
std::uint32_t current_stack();

}  // namespace vramcast::probe
