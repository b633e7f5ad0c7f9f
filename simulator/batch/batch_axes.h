#pragma once

// Where the batch lies in each storage.
//
// An axis is kept as a stride in the storage, not as a dimension of some tensor. Any view's own
// strides then show which of its dimensions holds the batch, so that reshaping, permuting and
// slicing need no rules, and a dimension that merely has the batch's size is not mistaken for it.

#include <cstdint>
#include <vector>

#include "program/program.h"

namespace vramcast {

struct BatchDimension {
  int dimension;
  std::int64_t inner;   // indices for each sample, where dimensions were merged
  std::int64_t extent;  // samples
};

class BatchAxes {
 public:
  // With a batch of one, positions are ambiguous, so a storage is allowed only one axis.
  BatchAxes(size_t storages, bool batch_of_one)
      : storages_(storages), most_axes_(batch_of_one ? 1 : 2) {}

  [[nodiscard]] std::vector<BatchDimension> dimensions(const TensorUse& use) const;

  // False if that is nothing new, or if the storage is fixed.
  bool mark(const TensorUse& use, const BatchDimension& dimension);

  // Never grows with the batch, and is never marked: a parameter and what is shaped by one.
  void fix(StorageId storage) { storages_[index_of(storage)].fixed = true; }
  [[nodiscard]] bool is_fixed(StorageId storage) const {
    return storages_[index_of(storage)].fixed;
  }

  // The storages that have an axis by now are sure of it, and take no more.
  void settle();
  [[nodiscard]] bool is_settled(StorageId storage) const {
    return storages_[index_of(storage)].settled;
  }

  [[nodiscard]] int axis_count(StorageId storage) const {
    return static_cast<int>(storages_[index_of(storage)].axes.size());
  }

  // The tensor's sizes and strides when the batch is `ratio` times as large.
  [[nodiscard]] pb::Tensor scaled(const TensorUse& use, double ratio) const;

 private:
  struct Axis {
    std::int64_t stride;  // in bytes
    std::int64_t extent;
  };
  struct Storage {
    std::vector<Axis> axes;
    bool fixed = false;
    bool settled = false;
  };

  std::vector<Storage> storages_;
  size_t most_axes_;
};

// A count of things that is proportional to the batch. At least 1.
std::int64_t scaled_count(std::int64_t count, double ratio);

}  // namespace vramcast
