#pragma once

// A launch through the driver or the runtime, with what its arguments tell.

#include <cstdint>
#include <span>

#include "tracer/device/kernel_registry.h"
#include "tracer/device/streams.h"

namespace vramcast::device {

struct Launching {
  LaunchShape shape;  // with no pointers yet
  Stream stream;
  void** arguments;
};

// The parameters at those positions are all that could be pointers. None: they are not known.
void launch_with(const char* name, std::span<const std::uint16_t> positions,
                 const Launching& launching);

// An extension's kernel has the types of its parameters in its name.
void launch_registered(const RegisteredKernel& kernel, const Launching& launching);

}  // namespace vramcast::device
