#pragma once

#include <vector>

#include "simulator/batch/batch_axes.h"

namespace vramcast {

// Where the batch enters a model.
struct BatchSeed {
  TensorUse input;
  BatchDimension batch;
};

struct BatchSeeds {
  std::vector<BatchSeed> sure;
  // Inputs that may follow the batch size or be set apart from it: a larger batch for validation,
  // two views of each sample, a part of the batch, pieces of a fixed size.
  std::vector<BatchSeed> likely;
};

BatchSeeds find_batch_seeds(const Program& program);

}  // namespace vramcast
