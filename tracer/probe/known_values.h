#pragma once

// What each byte of the virtual device's memory holds. It goes by address, so views, in-place
// writes and reused memory need no rules of their own.

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>
#include <c10/util/SmallVector.h>

#include <algorithm>

namespace vramcast::probe {

// From the most certain to the least. A result is no more certain than its inputs.
enum class Contents : std::uint8_t {
  kKnown,
  kGuessed,    // follows from a guess that keeps the totals right, such as a spread of indices
  kMarked,     // a mask with the right number of marks, at made-up places
  kUndecided,  // follows from made-up numbers, so a count of it can only be bounded
  // The rest have no values in memory.
  kNoneTrue,  // a mask that made-up numbers would leave empty
  kSomeTrue,  // one that they would not
  kUnknown,
};

inline bool has_values(Contents contents) { return contents <= Contents::kUndecided; }

struct Span {
  char* begin = nullptr;
  char* end = nullptr;
};

// The bytes of a plain CUDA tensor. It holds no reference to it.
class Region {
 public:
  explicit Region(const at::Tensor& tensor);
  Region(Span span, bool integral)
      : hull_(span), run_bytes_(span.end - span.begin), integral_(integral) {}

  [[nodiscard]] Contents contents() const;
  void now_holds(Contents contents) const;

  // Of a mask without values, whose marks are taken to be spread evenly. 0 if that is not known.
  void now_marks_one_in(std::int64_t elements) const;
  [[nodiscard]] std::int64_t marks_one_in() const;

  // Has `fill` write the stretches that hold no values, which are then undecided.
  void complete(c10::function_ref<void(Span)> fill) const;

  [[nodiscard]] Span hull() const { return hull_; }

 private:
  [[nodiscard]] std::int64_t run_count() const;
  // False if there are too many to be worth telling apart.
  bool for_each_run(c10::function_ref<void(Span)> visit) const;

  Span hull_;
  std::int64_t run_bytes_ = 0;
  c10::SmallVector<std::pair<std::int64_t, std::int64_t>, 2> steps_;  // count and bytes between
  bool integral_ = false;
};

// A tensor that is not on the device is known unless it is hollow, as is one with no elements.
Contents contents_of(const at::Tensor& tensor);

// A kernel may have written here. Integers are mostly only read, as labels and lengths are, and
// zeros in their place would derail a program, so they keep their bytes as a guess.
void doubt(Span span);
void doubt_everything();

void forget(Span span);

std::int64_t bytes_with_values();

}  // namespace vramcast::probe
