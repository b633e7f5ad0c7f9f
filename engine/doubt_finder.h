#pragma once

#include "engine/import_doubts.h"
#include "engine/step_spread.h"
#include "simulator/trial.h"

namespace vramcast {

// Lists what a prediction rests on. A new source of error is named here, or the verdict cannot
// allow for it.
class DoubtFinder {
 public:
  explicit DoubtFinder(const Simulator& simulator);

  // Relative errors act on the peaks of the result's fullest device.
  [[nodiscard]] std::vector<Doubt> find(const Trial& trial, const ReplayResult& result) const;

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
  const ChangeNotes& changes_;
  Bytes replayed_reserved_;
  ImportDoubts imports_;
  StepSpread spread_;
  std::optional<std::string> batch_mismatch_;
  std::vector<StorageId> recurrent_storages_;
  bool has_fused_attention_ = false;
  std::vector<const Call*> math_attention_;
};

}  // namespace vramcast
