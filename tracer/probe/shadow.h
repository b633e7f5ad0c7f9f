#pragma once

// Shadow execution. No kernel runs on the virtual device, yet shapes and branches depend on values.
// So an operator whose inputs are all known and small is also run by its CPU kernel; any other
// leaves its results unknown. Reading an unknown value gives a guess, which is recorded.

#include <c10/util/SmallVector.h>

#include <optional>

#include "tracer/probe/cpu_twin.h"
#include "tracer/probe/known_values.h"

namespace vramcast::probe {

// Lives from an operator's start to its end.
class ShadowedCall {
 public:
  ShadowedCall(const OperatorInfo& op, Values arguments);
  ShadowedCall(const ShadowedCall&) = delete;
  ShadowedCall& operator=(const ShadowedCall&) = delete;
  ~ShadowedCall();

  void finish(Values results);

  // The virtual device's Framework::read_back.
  static bool read_back(void* destination, const void* source, size_t bytes);

 private:
  void survey(Values arguments);
  [[nodiscard]] bool only_reads_back() const { return source_type_.has_value(); }
  bool serve(void* destination, size_t bytes) const;
  void record_guess(double value) const;

  const OperatorInfo& op_;
  ShadowedCall* outer_;
  Contents inputs_ = Contents::kKnown;
  bool small_ = true;
  c10::SmallVector<WrittenPart, 2> written_;
  std::optional<CpuTwin> twin_;
  std::optional<c10::ScalarType> source_type_;  // of a copy to the host
  std::optional<std::int64_t> count_;           // of an operator that counts on the device
};

}  // namespace vramcast::probe
