#pragma once

#include "proto/trace_summary.h"
#include "simulator/doubts.h"
#include "simulator/replay/replay.h"
#include "simulator/scenario.h"

namespace vramcast {

// What an answer from a snapshot or a profile rests on, beyond what one from a trace does.
class ImportDoubts {
 public:
  ImportDoubts(const pb::Trace& trace, const MemoryProgram& lowered, const TraceSummary& summary);

  // `inherits` is whether the replay began with the recorded segments.
  void add(const Scenario& scenario, const ReplayResult& result, bool inherits,
           std::vector<Doubt>& list) const;

 private:
  void about_card(const Scenario& scenario, Bytes used, std::vector<Doubt>& list) const;
  void about_start(const ReplayResult& result, bool inherits, std::vector<Doubt>& list) const;

  const pb::Trace& trace_;
  const MemoryProgram& lowered_;
  const TraceSummary& summary_;
  bool has_fused_attention_ = false;
};

}  // namespace vramcast
