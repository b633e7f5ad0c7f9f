#pragma once

// Frees a storage of the new trace when its last holder lets go, and writes the events that say who
// held it. It serves every change after which autograd saves other tensors than it did, so that the
// old frees no longer apply.
//
// A storage has three kinds of holder: the program, which has it from the start; autograd, once for
// each save; and pins, for references that no event shows. One that is not alive is ignored.

#include <vector>

#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

struct NewSave {
  NewStorage storage = NewStorage::kNone;
  std::uint32_t number = 0;
};

class ReferenceCounts {
 public:
  explicit ReferenceCounts(TraceRewriter& out) : out_(out) {}

  // Autograd's references. A Saved that has been written already is only counted.
  NewSave save(const NewTensor& tensor);
  NewSave count(pb::Event& saved);
  void release(NewSave save);

  void pin(NewStorage storage) { ++holders(storage).pins; }
  void unpin(NewStorage storage);
  // A pin that takes the place of the program's own reference, if it still has that.
  void take_over(NewStorage storage);

  // The program's.
  void let_go(NewStorage storage);
  // As far as is known, yet it is not freed before let_go().
  void report_unheld(NewStorage storage);
  [[nodiscard]] bool is_unheld(NewStorage storage) { return holders(storage).is_reported; }

 private:
  struct Holders {
    int saves = 0;
    int pins = 0;
    bool program = true;
    bool is_reported = false;
  };

  Holders& holders(NewStorage storage);
  void settle(NewStorage storage);

  TraceRewriter& out_;
  std::vector<Holders> holders_;  // by new storage
};

}  // namespace vramcast
