#pragma once

#include "proto/trace_summary.h"
#include "simulator/imported/import_doubts.h"
#include "simulator/model_inputs.h"
#include "simulator/prediction.h"
#include "simulator/replay/request_sizer.h"
#include "simulator/step_spread.h"

namespace vramcast {

// Lists what a prediction rests on. A new source of error is named here, or the verdict cannot
// allow for it.
class DoubtFinder {
 public:
  // `replayed_reserved` is the peak of the trace replayed as recorded.
  DoubtFinder(const CallTree& tree, const MemoryProgram& program, const TraceSummary& summary,
              const ModelInputs& inputs, Bytes replayed_reserved);

  // Relative errors act on the peaks of the fullest device. `growth` is null
  // at the traced batch size.
  [[nodiscard]] std::vector<Doubt> find(const Scenario& scenario, const SizedRequests& sized,
                                        const BatchAnalysis* growth,
                                        const ReplayConditions& conditions,
                                        const ReplayResult& result) const;

 private:
  using List = std::vector<Doubt>;

  void about_batch(const SizedRequests& sized, const BatchAnalysis& growth, Bytes used,
                   List& list) const;
  void about_workspaces(const SizedRequests& sized, List& list) const;
  void about_attention(const Gpu& gpu, double batch_ratio, List& list) const;
  void about_training(const SizedRequests& sized, List& list) const;
  void about_failures(List& list) const;
  void about_coverage(const SizedRequests& sized, List& list) const;
  void about_inputs(const SizedRequests& sized, const DevicePeaks& peaks, List& list) const;
  void about_allocator(const AllocatorPlan& plan, Bytes used, List& list) const;
  void about_device(const DevicePeaks& peaks, List& list) const;

  const CallTree& tree_;
  const MemoryProgram& program_;
  const pb::Trace& trace_;
  const TraceSummary& summary_;
  const ModelInputs& inputs_;
  Bytes replayed_reserved_;
  ImportDoubts imports_;
  StepSpread spread_;
  std::optional<std::string> batch_mismatch_;
  std::vector<StorageId> recurrent_storages_;
  bool has_fused_attention_ = false;
  std::vector<const Call*> math_attention_;
};

}  // namespace vramcast
