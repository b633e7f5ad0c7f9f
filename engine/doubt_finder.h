#pragma once

// Lists what a prediction rests on, and how far each of those could move it.
//
// A new source of error is named here, or the verdict cannot allow for it. A bound is one of three
// sorts: a share of the peak that was measured, and is kept in rules.toml; bytes that are counted
// in this trace at this size, such as those whose growth is a guess; or none, where the trace says
// nothing of what would happen. What-ifs and the step's timer bring their own doubts, which are
// only passed on.
//
// The bounds are added up, which assumes that all could go the same way at once. What does not
// depend on the scenario is worked out once, since a search asks at every size that it tries.

#include "engine/doubts/card_doubts.h"
#include "engine/doubts/coverage_doubts.h"
#include "engine/import_doubts.h"
#include "simulator/trial.h"

namespace vramcast {

class DoubtFinder {
 public:
  explicit DoubtFinder(Simulator& simulator);

  // Relative errors act on the peaks of the result's fullest device.
  [[nodiscard]] std::vector<Doubt> find(const Trial& trial, const ReplayResult& result) const;

 private:
  using List = std::vector<Doubt>;

  void about_workspaces(const SizedRequests& sized, List& list) const;
  void about_training(const SizedRequests& sized, List& list) const;
  void about_failures(List& list) const;
  void about_allocator(const AllocatorPlan& plan, Bytes used, List& list) const;
  void about_device(const SizedRequests& sized, Bytes used, List& list) const;
  [[nodiscard]] Doubt with_other_guesses(Doubt doubt, const SizedRequests& sized) const;

  Simulator& simulator_;
  const Program& program_;
  const MemoryProgram& lowered_;
  const pb::Trace& trace_;
  const TraceSummary& summary_;
  const ModelInputs& inputs_;
  const ChangeNotes& changes_;
  Bytes replayed_reserved_;
  ImportDoubts imports_;
  CoverageDoubts coverage_;
  CardDoubts cards_;
  std::optional<std::string> batch_mismatch_;
  std::vector<StorageId> recurrent_storages_;
};

}  // namespace vramcast
