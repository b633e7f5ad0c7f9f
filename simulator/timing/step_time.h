#pragma once

#include <optional>

namespace vramcast {

enum class Bound { kCompute, kMemory, kLaunches, kCommunication };

// Of one step in a long run, in seconds.
struct StepTime {
  double step = 0;
  double low = 0;
  std::optional<double> high;  // nothing: there is no telling
  double samples = 0;          // on all ranks together; 0 if the batch size is not known
  double tokens = 0;           // the same; 0 if the input is not tokens
  double passes = 1;           // backward, on this rank
  double at_peak_rate = 0;     // what one GPU's products would take at the card's advertised rates
  bool has_rate = true;        // false if kernels that matter have no price
  Bound bound = Bound::kCompute;

  // These add up to the step: kernels by what limits each, then what the GPU waits for.
  double compute = 0, memory = 0, launches = 0, communication = 0;
  double bubble = 0;  // while a pipeline fills and drains

  double host = 0;         // at work, mostly beside the GPU
  double collectives = 0;  // in all, of which `communication` has what kernels do not hide
  double input = 0;        // for the batch's copy to the GPU, which is not part of the step

  // Of the samples or the tokens.
  [[nodiscard]] std::optional<double> rate_of(double count) const {
    return has_rate && count > 0 ? std::optional(count / step) : std::nullopt;
  }
};

}  // namespace vramcast
