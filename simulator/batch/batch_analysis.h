#pragma once

// Works out, from one trace, how each storage grows with the batch.
//
// The batch enters at the model's inputs. Those that have the batch's size are sure, and AxisSpread
// carries them through the trace first. Inputs of other sizes, such as a validation batch, are
// spread after that, and what only they reach is a guess. A storage that batches are sliced from,
// step after step, is a data set and does not grow.
//
// What is still unexplained is scaled as a guess if it comes from the batch by an operator that has
// no rule, or starts with the batch's size. Guesses are counted, so that a doubt can have their
// size.
//
// It assumes that sizes are whole powers of the batch, and that the program makes the same calls at
// any batch size.

#include <vector>

#include "simulator/batch/axis_spread.h"

namespace vramcast {

class BatchAnalysis {
 public:
  explicit BatchAnalysis(const Program& program);

  // Whether the trace shows where the batch enters at all.
  [[nodiscard]] bool found_batch() const { return found_batch_; }

  // A storage's size is proportional to the batch size to this power.
  [[nodiscard]] int degree(StorageId storage) const { return growth_[index_of(storage)].degree; }
  [[nodiscard]] bool is_guess(StorageId storage) const { return growth_[index_of(storage)].guess; }

  [[nodiscard]] const BatchAxes& axes() const { return axes_; }
  [[nodiscard]] bool takes_batch(const Call& call) const { return spread_.takes_batch(call); }

 private:
  struct Growth {
    int degree = 0;
    bool guess = false;
    bool descends = false;  // from the batch, by a route that was lost
  };

  bool plant(const std::vector<BatchSeed>& seeds);
  void settle_growth();
  [[nodiscard]] bool lost_the_batch(CallId producer) const;
  [[nodiscard]] Growth guess_growth(StorageId storage) const;

  const Program& program_;
  std::int64_t batch_;
  AxisSpread spread_;
  BatchAxes& axes_ = spread_.axes();
  bool found_batch_ = false;
  std::vector<bool> is_data_set_;  // by storage: batches are slices of it
  std::vector<Growth> growth_;
};

}  // namespace vramcast
