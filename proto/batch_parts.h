#pragma once

#include <algorithm>
#include <cstdint>
#include <cstdlib>

#include "base/limits.h"
#include "proto/trace.pb.h"

namespace vramcast {

// In how many parts each batch was taken, by --accumulate, --micro-batch and --global-batch. The
// trace's batch size is that of them all.
inline std::int64_t batch_parts(const pb::Provenance& traced) {
  const std::int64_t ranks = traced.recipe().is_batch_global() ? std::max(traced.world(), 1) : 1;
  const auto& options = traced.recipe().workload_options();
  const auto stated = [&](const char* name, std::int64_t usual) {
    const auto found = options.find(name);
    if (found == options.end()) return usual;
    return std::clamp<std::int64_t>(std::strtoll(found->second.c_str(), nullptr, 10), 1,
                                    kLargestBatch);
  };
  const std::int64_t parts = ranks * stated("accumulate", 1);
  return parts *
         std::max<std::int64_t>(traced.batch() / parts / stated("micro-batch", kLargestBatch), 1);
}

// The size of each, rounded up.
inline std::int64_t part_of_batch(const pb::Provenance& traced) {
  const std::int64_t parts = batch_parts(traced);
  return traced.batch() / parts + (traced.batch() % parts == 0 ? 0 : 1);
}

}  // namespace vramcast
