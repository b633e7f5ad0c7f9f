#pragma once

// What a prediction for another card than the traced one rests on: PyTorch may choose other kernels
// there, the program may take another branch, and it may not run at all.

#include "simulator/trial.h"

namespace vramcast {

class CardDoubts {
 public:
  explicit CardDoubts(Simulator& simulator);

  void add(const Scenario& scenario, const SizedRequests& sized, std::vector<Doubt>& list) const;

 private:
  using List = std::vector<Doubt>;

  void about_variant(const pb::FurtherRuns::Variant& variant, const SizedRequests& sized,
                     List& list) const;
  void about_questions(const Scenario& scenario, List& list) const;
  void about_fused_attention(double batch_ratio, List& list) const;
  void about_math_attention(double batch_ratio, List& list) const;

  Simulator& simulator_;
  const Program& program_ = simulator_.program();
  const pb::Trace& trace_ = program_.trace();
  std::vector<const Call*> fused_, math_;
  bool has_fp8_ = false;
};

}  // namespace vramcast
