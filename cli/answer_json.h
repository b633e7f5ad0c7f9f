#pragma once

#include "cli/answer.h"
#include "cli/json_output.h"

namespace vramcast::cli {

// One of `simulate`'s results.
Json answer_json(const Answer& answer, const TraceSummary& summary);
Json verified_json(const Verified& verified);

}  // namespace vramcast::cli
