#pragma once

#include "base/json.h"
#include "cli/answer.h"

namespace vramcast::cli {

// One of `simulate`'s results.
Json answer_json(const Answer& answer, const TraceSummary& summary);
// The same doubts: as lines of text, and with their bytes.
Json assumptions_json(const Prediction& prediction);
Json doubts_json(const Prediction& prediction);
Json verified_json(const Verified& verified);

}  // namespace vramcast::cli
