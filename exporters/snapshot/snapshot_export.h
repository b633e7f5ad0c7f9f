#pragma once

#include <functional>
#include <string_view>

#include "simulator/replay/replay.h"

namespace vramcast {

// Writes a replay, piece by piece, as torch.cuda.memory._dump_snapshot() would have.
void export_snapshot(const Program& program, const ReplayLog& log,
                     const std::function<void(std::string_view)>& write);

}  // namespace vramcast
