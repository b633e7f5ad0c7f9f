#pragma once

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/record_function.h>

#include <atomic>
#include <optional>

#include "tracer/probe/operands.h"
#include "tracer/recorder/recorder.h"

namespace vramcast::probe {

// --compute. Set before the first operator.
inline bool computing_everything = false;

// What is worked out once for each operator.
class OperatorInfo {
 public:
  // How shadow execution takes it.
  enum class Treatment {
    kIgnore,      // moves no data itself: a view, or made of other operators
    kAllocate,    // `empty` and its like
    kCompute,     // its CPU kernel gives its values
    kSubstitute,  // it has none, but under --compute Python may give them
    kForget,      // writes values that cannot be had
    kCopy,        // copy_
    kReadScalar,  // behind .item()
    kUnscale,     // a gradient scaler's check, which must never find an overflow
  };

  // What it does with values, which decides what is guessed when they are not known.
  enum class Purpose {
    kOther,
    kCompare,  // gives a mask
    kMatch,    // gives a mask, by equality
    kFindNan,  // gives a mask that is empty when all is well
    kAll,      // .all()
    kAny,      // .any()
    kMark,     // writes given values at given places
    kUnite,    // `or` of two masks
    kAddUp,    // counts a mask, when it is given one
    kSelect,   // gives the place of one element in each row
    kRank,     // gives the places of several
    kEqual,    // the rest find a number with a kernel, and read it back
    kNonzero,  // for these it is a length
    kUnique,
    kSuppress,  // non-maximum suppression
    kCoalesce,
    kRepeat,     // repeat_interleave
    kHistogram,  // bincount
  };

  // It lasts as long as the process.
  static const OperatorInfo& of(const at::RecordFunction& call);
  static const OperatorInfo& of(const c10::OperatorHandle& handle);  // a new one each time

  // Adds the operator to the trace on first use.
  [[nodiscard]] std::uint32_t trace_id() const;

  [[nodiscard]] bool writes(size_t argument) const { return has_bit(written_, argument); }
  // Whether the argument's earlier contents are replaced unread.
  [[nodiscard]] bool overwrites(size_t argument) const { return has_bit(overwritten_, argument); }
  // Whether an integer in it is the length of something.
  [[nodiscard]] bool takes_length(size_t argument) const { return has_bit(lengths_, argument); }

  // None if the operator has no such argument.
  [[nodiscard]] c10::IValue argument(Values arguments, std::string_view argument_name) const;

  std::string name;
  std::string overload;
  OperatorKind kind = OperatorKind::kScope;
  std::optional<c10::OperatorHandle> handle;
  Treatment treatment = Treatment::kIgnore;
  Purpose purpose = Purpose::kOther;
  size_t argument_count = 0;
  size_t result_count = 0;
  bool returns_view = false;
  bool returns_self = false;
  bool dynamic_shape = false;
  bool draws_from_default_generator = false;
  bool keeps_marks = false;   // the number of true elements stays the same
  bool is_costly = false;     // it does much arithmetic for each element, or is a model's layer
  bool keeps_hollow = false;  // it works element by element, or only moves data
  bool reads_values = false;  // into a number or a shape

 private:
  static bool has_bit(std::uint64_t bits, size_t at) { return at < 64 && (bits >> at & 1U) != 0; }
  void classify();

  std::uint64_t written_ = 0;
  std::uint64_t overwritten_ = 0;
  std::uint64_t lengths_ = 0;
  mutable std::atomic<std::uint32_t> trace_id_ = 0;
};

}  // namespace vramcast::probe
