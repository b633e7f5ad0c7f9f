#pragma once

#include <optional>
#include <vector>

#include "simulator/doubts.h"

namespace vramcast {

// A doubt of every prediction from the changed trace.
struct ChangeNote {
  Doubt doubt;
  double error = 0;  // beyond its bound, either way, as a share of the peak
};

// What a simulator must know of a changed trace that the trace does not say.
struct ChangeNotes {
  std::vector<ChangeNote> notes;
  // A batch that is asked about is cut into this many, and the trace's own batch is one of them.
  std::int64_t batch_parts = 1;
  // Passes in a step: as traced, and how many --accumulate makes of each. Not all are written.
  std::optional<std::int64_t> traced_passes;
  std::int64_t accumulated = 1;
  std::optional<std::int64_t> world;  // processes, where that is not what the trace says
  bool changes_kernels = false;       // so the times that were measured no longer hold
  bool changes_program = false;       // and not only what the card makes of it
  bool changes_attention = false;
  bool may_leak = true;               // only if the trace itself does
  bool has_new_convolutions = false;  // whose workspaces cuDNN must be asked for
};

}  // namespace vramcast
