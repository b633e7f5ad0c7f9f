#pragma once

// What a run did not see, and what it saw that another run may not do alike.

#include "engine/step_spread.h"
#include "simulator/trial.h"

namespace vramcast {

class CoverageDoubts {
 public:
  explicit CoverageDoubts(Simulator& simulator)
      : simulator_(simulator), spread_(program_, simulator.inputs()) {}

  void add(const Trial& trial, const DevicePeaks& peaks, std::vector<Doubt>& list) const;

 private:
  [[nodiscard]] std::optional<Doubt> about_growth(const SizedRequests& sized) const;
  [[nodiscard]] std::optional<Doubt> about_collector(const SizedRequests& sized,
                                                     const DevicePeaks& peaks) const;
  [[nodiscard]] std::optional<Doubt> about_tails(const SizedRequests& sized,
                                                 const DevicePeaks& peaks) const;
  [[nodiscard]] std::optional<Doubt> about_later_inputs(const SizedRequests& sized,
                                                        const DevicePeaks& peaks) const;

  [[nodiscard]] std::optional<Doubt> about_other_draws(const SizedRequests& sized) const;

  Simulator& simulator_;
  const Program& program_ = simulator_.program();
  const pb::Coverage& coverage_ = program_.trace().coverage();
  StepSpread spread_;
};

// How much larger than the largest that was seen an unseen one may be, as a share of that.
double tail_excess(const pb::Coverage::Tail& tail);

}  // namespace vramcast
