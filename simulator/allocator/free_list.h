#pragma once

// Free blocks in the order of best fit: by size, then age, then address.
//
// One tree would do, and is what PyTorch has. Here sizes are first sorted into narrow classes, with
// a bit for each that has a block, so most operations touch a tree of one or two nodes.

#include <algorithm>
#include <array>
#include <bit>
#include <boost/intrusive/set.hpp>
#include <memory>
#include <vector>

#include "simulator/allocator/block.h"

namespace vramcast {

class FreeList {
 public:
  void insert(Block& block) {
    const auto [row, column] = class_of(block.size);
    if (!rows_[row]) rows_[row] = std::make_unique<Row>();
    (*rows_[row])[column].insert(block);
    used_columns_[row] |= std::uint64_t{1} << column;
    used_rows_ |= std::uint64_t{1} << row;
  }

  // Its size and address must be as when it was inserted.
  void erase(Block& block) {
    const auto [row, column] = class_of(block.size);
    Tree& program = (*rows_[row])[column];
    program.erase(program.iterator_to(block));
    if (!program.empty()) return;
    used_columns_[row] &= ~(std::uint64_t{1} << column);
    if (used_columns_[row] == 0) used_rows_ &= ~(std::uint64_t{1} << row);
  }

  // The first that has at least `size`, or null.
  [[nodiscard]] Block* best_fit(Bytes size) const {
    const Class own = class_of(size);
    if (((used_columns_[own.row] >> own.column) & 1U) != 0) {
      Tree& program = (*rows_[own.row])[own.column];
      const auto found = program.lower_bound(
          size, [](const Block& block, Bytes least) { return block.size < least; });
      if (found != program.end()) return &*found;
    }
    return first_above(own);
  }

  [[nodiscard]] Block* after(Block& block) const {
    const Class own = class_of(block.size);
    Tree& program = (*rows_[own.row])[own.column];
    const auto next = std::next(program.iterator_to(block));
    return next == program.end() ? first_above(own) : &*next;
  }

  // A copy, so that the list can change while it is gone through.
  [[nodiscard]] std::vector<Block*> from(Bytes size = Bytes()) const {
    std::vector<Block*> blocks;
    for (Block* block = best_fit(size); block != nullptr; block = after(*block)) {
      blocks.push_back(block);
    }
    return blocks;
  }

 private:
  static constexpr unsigned kColumnBits = 5;

  struct Order {
    bool operator()(const Block& a, const Block& b) const {
      if (a.size != b.size) return a.size < b.size;
      return a.age != b.age ? a.age < b.age : a.address < b.address;
    }
  };
  using Tree = boost::intrusive::multiset<Block, boost::intrusive::compare<Order>,
                                          boost::intrusive::constant_time_size<false>>;
  using Row = std::array<Tree, 1U << kColumnBits>;

  // A size's highest bit, and the bits that follow it.
  struct Class {
    unsigned row, column;
  };

  static Class class_of(Bytes size) {
    const auto bits = static_cast<std::uint64_t>(std::max(size, kSmallestBlock).count());
    const unsigned row = std::bit_width(bits) - 1;
    return {row, static_cast<unsigned>(bits >> (row - kColumnBits)) & ((1U << kColumnBits) - 1)};
  }

  [[nodiscard]] Block* first_above(Class own) const {
    std::uint64_t columns = used_columns_[own.row] & (~std::uint64_t{1} << own.column);
    if (columns == 0) {
      const std::uint64_t rows = used_rows_ & (~std::uint64_t{1} << own.row);
      if (rows == 0) return nullptr;
      own.row = std::countr_zero(rows);
      columns = used_columns_[own.row];
    }
    return &*(*rows_[own.row])[std::countr_zero(columns)].begin();
  }

  std::uint64_t used_rows_ = 0;
  std::array<std::uint64_t, 64> used_columns_{};
  std::array<std::unique_ptr<Row>, 64> rows_;
};

}  // namespace vramcast
