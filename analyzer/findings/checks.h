#pragma once

// The checks behind find_faults(), and what they share.

#include <set>

#include "analyzer/findings/finding.h"

namespace vramcast {

using FindingList = std::vector<Finding>;

void check_idle_tensors(const Analysis& analysis, FindingList& found);
void check_passes(const Analysis& analysis, FindingList& found);
void check_side_passes(const Analysis& analysis, FindingList& found);
void check_bulges(const Analysis& analysis, FindingList& found);
void check_operators(const Analysis& analysis, FindingList& found);
void check_needless_saves(const Analysis& analysis, FindingList& found);
void check_saved_twice(const Analysis& analysis, FindingList& found);
void check_checkpointing(const Analysis& analysis, FindingList& found);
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

// Itself, or for one that was made in a pass that the trace left out, its counterpart.
StorageId original_of(const Analysis& analysis, StorageId storage);

// Of the line that made most of their bytes.
struct MadeAt {
  std::string source;       // the user's own, if the stack has one
  std::string innermost;    // outside PyTorch
  bool is_library = false;  // that one
};
MadeAt made_at(const pb::Trace& trace, std::uint32_t stack);
MadeAt made_at(const Analysis& analysis, std::span<const StorageId> storages);

// The line that calls a model, not one within it.
std::string calling_line(const Program& program, const ModuleCall& call);
// The user's line that built the innermost module around an event; empty if that is not known.
std::string building_line(const Program& program, int event);
// That of the backward() that an event is in.
std::string backward_line(const Analysis& analysis, int event);

std::string shape_of(const Analysis& analysis, StorageId storage);

// A finding's bytes need an edit at each of those places, so its remedy names all but its own.
void name_other_places(std::set<std::string> places, Finding& finding);

// As if none of them were ever made.
std::vector<Release> never_made(std::span<const StorageId> storages);

}  // namespace vramcast
