#pragma once

// The remedies that a program's libraries offer: a fused loss, their own gradient checkpointing,
// LoRA and the like. The trace says which this program has, and how it would turn each on. What one
// saves, only a new run can tell.

#include "analyzer/advice/remedies.h"

namespace vramcast {

// Ways of one kind, the mildest first. Each rung is whole: it does not add to the one before.
using Ladder = std::vector<Remedies>;

// One that is not tried, or whose run failed.
struct Untried {
  Remedy remedy;
  std::string lacks;    // a package to install first
  std::string failure;  // of its run
};

struct SwitchRemedies {
  Remedies harmless;
  std::vector<Ladder> ladders;  // of those that change the results or the hardware
  Remedies smallest_batch;      // to add to a ladder of which no rung fits; may be empty
  std::vector<Untried> all;     // one of each kind
};

// `recorded` is of the trace itself, and `now` of the job. With `same_results`, only those that
// change neither results nor hardware.
SwitchRemedies switch_remedies(const Analysis& recorded, const Analysis& now, const Job& job,
                               bool same_results);

}  // namespace vramcast
