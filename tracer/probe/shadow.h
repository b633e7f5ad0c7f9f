#pragma once

// Shadow execution. No kernel runs on the virtual device, yet shapes and branches depend on values.
// So an operator whose inputs all have values, and are small, is also run on the CPU; any other
// leaves its results unknown. Values are made up only when the program is about to decide
// something by them, and from then on are computed like the rest, so guesses agree with each other.
//
// shadow.cpp follows the calls, and shadow_guesses.cpp has the rules for guessing.

#include <optional>

#include "tracer/probe/cpu_twin.h"
#include "tracer/probe/hollow_operators.h"
#include "tracer/probe/shadow_limits.h"

namespace vramcast::probe {

// Lives from a dispatched operator's start to its end.
class ShadowedCall {
 public:
  struct Thread {
    ShadowedCall* innermost = nullptr;
    // What the open calls' inner calls have given values. An operator's own kernel may overwrite
    // its temporaries, as when it marks elements in a tensor of zeros.
    std::vector<Region> settled_within;
  };

  ShadowedCall(const OperatorInfo& op, Values arguments);
  ShadowedCall(const ShadowedCall&) = delete;
  ShadowedCall& operator=(const ShadowedCall&) = delete;
  ~ShadowedCall();

  void finish(Values results);

  // For the virtual device's Framework.
  static bool read_back(void* destination, const void* source, size_t bytes);
  static void launched(const void* const* pointers, size_t count, std::uint64_t graph);

 private:
  using Purpose = OperatorInfo::Purpose;
  using Treatment = OperatorInfo::Treatment;

  // A copy to the host, which we make ourselves, since the device's goes through temporaries.
  struct Reading {
    at::Tensor destination, source;  // host views
    std::int64_t source_offset;
  };

  // What an operator that selects or ranks chooses from.
  struct Choice {
    std::int64_t count;
    std::optional<std::int64_t> dimension;
    bool descending;
  };

  void begin(Values arguments);
  void survey(Values arguments);
  void begin_reading(const at::Tensor& source, const at::Tensor* destination);
  void finish_reading();
  void finish_allocation(Values results);
  void complete_marks(const at::Tensor& mask) const;
  void settle(const Region& region, Contents contents) const;
  [[nodiscard]] bool is_within_twin() const;
  void log(double value) const;

  void prepare_guess(Values arguments);
  void prepare_predicate(Values arguments);
  void prepare_sum(const at::Tensor& self);
  void prepare_choice(Values arguments);
  void prepare_marking(Values arguments);
  void prepare_union(Values arguments);
  void prepare_count(Values arguments);
  void bound_mask(const at::Tensor& mask);
  void count_distinct(Values arguments);
  void count_nonzero(Values arguments);
  void count_coalesced(const at::Tensor& sparse);
  // Returns whether it has settled the results.
  bool finish_guess(Values results);

  const OperatorInfo& op_;
  Thread& thread_;
  ShadowedCall* outer_;
  size_t first_settled_;   // in settled_within
  bool launched_ = false;  // a kernel of its own
  bool wrote_ = false;     // that, or a copy or a fill
  std::uint64_t graph_ = 0;

  Room room_ = Room::kUsual;
  Contents inputs_ = Contents::kKnown;
  bool small_ = true;
  c10::SmallVector<Region, 2> written_;
  std::optional<CpuTwin> twin_;
  bool reads_ = false;
  std::optional<Reading> reading_;
  std::optional<HollowCopy> hollow_copy_;  // in its place

  std::optional<Contents> outcome_;    // of the results, where it is not that of the inputs
  std::optional<std::int64_t> count_;  // of an operator that counts on the device
  std::optional<std::int64_t> fill_;   // every element of the result, where there is no twin
  std::optional<Choice> choice_;
  std::optional<std::int64_t> marks_;  // how many the resulting mask must have
  at::Tensor coalesced_indices_;
  std::int64_t added_up_ = 0;  // elements of a mask that is taken to be all true
};

}  // namespace vramcast::probe
