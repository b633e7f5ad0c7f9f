#pragma once

// Reads what a trace's further runs measured. engine/further/ measures it.

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "job/job.h"
#include "proto/trace.pb.h"

namespace vramcast {

using Law = pb::FurtherRuns::Law;

// Among the trace's sizes. Nothing if it has no laws for that one.
std::optional<int> size_index(const pb::Trace& trace, std::string_view name);

// Null if that storage has none.
const Law* law_of(const pb::Trace& trace, const pb::Allocate& request, std::optional<int> size);

double factor_at(const Law& law, double value);
inline int degree_of(const Law& law) { return law.coefficients_size() - 1; }

// A size other than the batch, at another value than it was traced with.
struct OtherSize {
  std::string name;
  int index = 0;
  std::int64_t value = 0;
  double ratio = 1;
};

// Of those that are asked for. Throws InputError for one that has no laws.
std::vector<OtherSize> other_sizes(const pb::Trace& trace,
                                   const std::map<std::string, std::string>& asked);

// The cards that stand for all of their architecture, oldest first. Each serves up to the next.
struct Architecture {
  std::int64_t from;  // a compute capability
  std::string_view gpu;
};
std::span<const Architecture> architectures();
const Architecture& architecture_of_card(std::int64_t compute_capability);

// The run on that architecture. Null if there was none, or if it is the traced one.
const pb::FurtherRuns::Variant* variant_for(const pb::Trace& trace,
                                            std::int64_t compute_capability);

}  // namespace vramcast
