#pragma once

// Why a result fails. Each reason is "id: text", with an id that docs/check.md lists.

#include "engine/prediction.h"
#include "gate/baseline.h"
#include "gate/outcome.h"
#include "gate/suite.h"
#include "proto/trace_summary.h"

namespace vramcast::gate {

// The run is not the training that the job describes, so its figures prove nothing.
Lines run_reasons(const Prediction& prediction, const Limits& limits);

// It does not fit for sure, or not by the margin.
std::optional<std::string> fit_reason(const Prediction& prediction, const Limits& limits);

std::optional<std::string> memory_reason(const Prediction& prediction, const Figures& before,
                                         const Limits& limits);
std::optional<std::string> time_reason(const Figures& now, const Figures& before,
                                       const Limits& limits);

// None unless the limits are strict.
Lines guess_reasons(const Prediction& prediction, const TraceSummary& summary,
                    const Limits& limits);

// "+2.5%".
std::string percent_change(std::int64_t before, std::int64_t now);

std::string microseconds_text(std::int64_t microseconds);

}  // namespace vramcast::gate
