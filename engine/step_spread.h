#pragma once

// How much the steps of a trace differ, where its inputs do, and so how much larger one that was
// not traced may be.

#include <map>
#include <optional>
#include <span>

#include "program/model_inputs.h"

namespace vramcast {

class StepSpread {
 public:
  StepSpread(const Program& program, const ModelInputs& inputs);

  // As a share of the largest step that was seen. Nothing if each was larger than the last, as with
  // data that is sorted by length.
  [[nodiscard]] std::optional<double> unseen_excess(std::span<const Bytes> sizes) const;

  // The steps, by what their largest pass saves. None is unseen.
  [[nodiscard]] pb::Coverage::Tail as_tail(std::span<const Bytes> sizes) const;

  // What the largest pass that is trained on saves, by step.
  [[nodiscard]] std::map<std::uint32_t, Bytes> by_step(std::span<const Bytes> sizes) const;

  // What no input's size changes: all that is still alive when the last step ends.
  [[nodiscard]] Bytes lasting(std::span<const Bytes> sizes) const;

 private:
  struct Pass {
    std::uint32_t step = 0;
    bool is_trained_on = false;    // a backward pass frees some of what it saved
    std::vector<StorageId> saved;  // and made in it
  };

  std::vector<Pass> passes_;
  std::vector<StorageId> lasting_;
};

}  // namespace vramcast
