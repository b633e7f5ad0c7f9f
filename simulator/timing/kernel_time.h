#pragma once

#include "simulator/catalogue/gpu_catalogue.h"
#include "simulator/timing/collective_time.h"
#include "simulator/timing/kernel_constants.h"

namespace vramcast {

// In seconds, by what it is spent on.
struct KernelTime {
  double compute = 0, memory = 0, link = 0;
  double overhead = 0;  // that even an empty kernel takes
  double launches = 1;  // a library call can be several

  [[nodiscard]] double total() const { return compute + memory + link + overhead; }
  KernelTime& operator+=(const KernelTime& other) {
    return *this = {compute + other.compute, memory + other.memory, link + other.link,
                    overhead + other.overhead, launches + other.launches};
  }
  [[nodiscard]] KernelTime times(double factor) const {
    return {compute * factor, memory * factor, link * factor, overhead * factor, launches};
  }
};

// How long work takes on one card, whose rates must be known. docs/step-time.md has the model.
class KernelTimer {
 public:
  explicit KernelTimer(const Gpu& gpu, const KernelConstants& constants = kernel_constants());

  // Otherwise all of a collective's ranks are in one machine.
  void connect(const Links& links) { links_ = links; }

  [[nodiscard]] KernelTime operator()(const Work& work) const;

  // In operations a second, and what the card can keep up.
  [[nodiscard]] double peak(Math math) const;
  // As the card is advertised.
  [[nodiscard]] double nominal(Math math) const;

 private:
  [[nodiscard]] bool uses_tensor_cores(Math math) const;
  [[nodiscard]] double tiled_cycles(const ProductWork& work,
                                    const KernelConstants::Product& kind) const;
  [[nodiscard]] double throttled(double seconds) const;
  [[nodiscard]] double memory_time(double bytes, double passes) const;
  [[nodiscard]] KernelTime overlapped(double compute, double memory) const;
  [[nodiscard]] KernelTime time_of(const ProductWork& work) const;
  [[nodiscard]] KernelTime time_of(const StreamingWork& work) const;

  const Gpu& gpu_;
  const KernelConstants& constants_;
  double multiprocessors_, hertz_;
  double sustained_;  // the share of its clock that the power limit leaves to a product
  Links links_ = links_of(gpu_, {gpu_.has_nvlink(), kMostDevices}, std::nullopt);
};

// Bytes in a second, to or from pinned memory.
double host_copy_rate(const Rates& rates);

// How many operators would take the host as long as an Event::planned_call.
std::uint32_t planned_call_operators(std::uint32_t parts);

}  // namespace vramcast
