#include "engine/import_doubts.h"

#include <algorithm>

#include "base/text.h"
#include "simulator/rules.h"

namespace vramcast {
namespace {

bool names_fused_attention(const std::string& text) {
  return std::ranges::any_of(
      std::array{"_flash_attention", "_efficient_attention", "_cudnn_attention"},
      [&](const char* name) { return text.find(name) != std::string::npos; });
}

}  // namespace

ImportDoubts::ImportDoubts(const pb::Trace& trace, const MemoryProgram& lowered,
                           const TraceSummary& summary)
    : trace_(trace),
      lowered_(lowered),
      summary_(summary),
      has_fused_attention_(trace.provenance().source() == pb::Provenance::SNAPSHOT &&
                           std::ranges::any_of(trace.strings(), names_fused_attention)) {}

void ImportDoubts::add(const Scenario& scenario, const ReplayResult& result, bool inherits,
                       std::vector<Doubt>& list) const {
  list.push_back({DoubtId::kImported,
                  fmt::format("a {} shows only what it recorded, and neither memory outside "
                              "PyTorch's allocator nor a set_per_process_memory_fraction(); "
                              "another batch size needs a full trace, from `trace run`",
                              source_name(trace_.provenance())),
                  ErrorBound::moves_nothing()});
  about_card(scenario, result.fullest.taken, list);
  about_start(result, inherits, list);
  if (!summary_.import_flaws.empty()) {
    list.push_back(
        {DoubtId::kImport, joined(summary_.import_flaws, "; "),
         ErrorBound(summary_.unseen_start ? std::nullopt : std::optional(Bytes()), Bytes())});
  }
}

void ImportDoubts::about_card(const Scenario& scenario, Bytes used,
                              std::vector<Doubt>& list) const {
  const Gpu& gpu = *scenario.gpu;
  if (gpu.id == gpu_label(trace_.provenance().device())) return;
  list.push_back({DoubtId::kRecordedSizes,
                  "workspaces and kernels stay those of the recorded card, whatever this one's are",
                  ErrorBound::either_way(used.times(rules().other_card_error))});
  if (has_fused_attention_ && gpu.card.compute_capability < kAmpere) {
    list.push_back({DoubtId::kAttention,
                    "before Ampere, the recorded attention may fall back to the math backend and "
                    "need far more; that needs a full trace",
                    ErrorBound::unknown()});
  }
}

// Of several devices, the one whose start leaves most in doubt.
void ImportDoubts::about_start(const ReplayResult& result, bool inherits,
                               std::vector<Doubt>& list) const {
  Bytes most_allocated;
  for (const DevicePeaks& peaks : result.devices) {
    most_allocated = std::max(most_allocated, peaks.allocated);
  }
  const auto doubt = [&](const RecordedStart& start) {
    // What was cached at the start had been needed at some time, if not all at once.
    const Bytes earlier = std::max(start.reserved - most_allocated, Bytes());
    return std::pair(std::max(earlier, inherits ? Bytes() : start.stranded),
                     start.allocated + start.reserved);
  };
  const auto start = std::ranges::max_element(lowered_.starts, {}, doubt);
  if (start == lowered_.starts.end() || doubt(*start).second == Bytes()) return;
  const std::string subject =
      result.devices.size() > 1 ? fmt::format("cuda:{}", start - lowered_.starts.begin()) : "it";
  const Bytes stranded =
      std::ranges::max_element(lowered_.starts, {}, &RecordedStart::stranded)->stranded;
  list.push_back(
      {DoubtId::kMidRun,
       fmt::format("{} began with {} allocated, {}; what was needed before that is not known",
                   subject, to_string(start->allocated),
                   inherits ? fmt::format("in {} of segments", to_string(start->reserved))
                            : "which is placed afresh"),
       ErrorBound(doubt(*start).first, inherits ? stranded : Bytes())});
  if (summary_.allocations == summary_.starting_allocations) {
    list.back().text += ", and it has no history";
  }
}

}  // namespace vramcast
