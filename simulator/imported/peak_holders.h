#pragma once

#include <string>
#include <vector>

#include "program/program.h"

namespace vramcast {

// The storages that one line, or one operator where no line is known, had allocated.
struct Holder {
  std::string source, op;
  bool predates_recording = false;  // said only of those with neither
  Bytes bytes;                      // as requested
  std::int64_t storages = 0;
};

// All that is alive on `device` just after `event`, largest first. If that is a request that
// failed, it counts as served.
std::vector<Holder> holders_at(const Program& program, int event, size_t device);

}  // namespace vramcast
