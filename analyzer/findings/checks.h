#pragma once

// The checks behind find_faults(), and what they share.

#include "analyzer/findings/finding.h"

namespace vramcast {

using FindingList = std::vector<Finding>;

void check_growth(const Analysis& analysis, FindingList& found);
void check_passes(const Analysis& analysis, FindingList& found);
void check_model_copies(const Analysis& analysis, FindingList& found);
void check_operators(const Analysis& analysis, FindingList& found);
void check_saved_twice(const Analysis& analysis, FindingList& found);
void check_strays(const Analysis& analysis, FindingList& found);
void check_allocator(const Analysis& analysis, FindingList& found);
void check_data_shapes(const Analysis& analysis, Findings& found);

// Enough of the peak to be worth a change to the program.
bool matters(const Analysis& analysis, Bytes bytes);

Bytes total_of(const Analysis& analysis, std::span<const StorageId> storages);

// The most that some storages take at once, and those that are alive then.
struct Crowd {
  Bytes bytes;
  std::vector<StorageId> storages;
};
Crowd largest_crowd(const Analysis& analysis, std::span<const StorageId> storages);

// The one that is largest, of some.
StorageId largest_of(const Analysis& analysis, std::span<const StorageId> storages);

// Of the line that made most of their bytes.
struct MadeAt {
  std::string source;       // the user's own, if the stack has one
  std::string innermost;    // outside PyTorch
  bool is_library = false;  // that one
};
MadeAt made_at(const pb::Trace& trace, std::uint32_t stack);
MadeAt made_at(const Analysis& analysis, std::span<const StorageId> storages);

std::string shape_of(const Analysis& analysis, StorageId storage);

}  // namespace vramcast
