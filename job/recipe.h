#pragma once

// A job as a trace keeps it, so that it can be run again. Whatever throws, throws InputError.

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "job/job.h"
#include "proto/trace.pb.h"

namespace vramcast {

// Throws if it cannot be run. Its batch size and its machine are kept apart.
pb::Recipe stored_recipe(const Job& job);

// So that a run of the recipe has the job's changes and sizes too. Patterns add to those that it
// has. Throws for a size that the recipe does not expose: a workload has size and seq, and a
// command its {NAME} or --NAME.
void add_to_recipe(const Job& job, pb::Recipe& recipe);

// With only that option set, as it was in the run of the recipe.
Changes traced_change(const pb::Recipe& recipe, const std::string& option);

// The flags among the changes that a run of this recipe cannot act on.
std::vector<std::string> flags_beyond(const pb::Recipe& recipe, const Changes& changes);

// Those whose use of memory the tracer makes real in this command, but not their effect on
// training.
std::vector<std::string> imitated_flags(const pb::Recipe& recipe);

// Throws for an option that the program cannot have, or a value that it cannot take. A recipe may
// come from a trace, and so from anyone.
void check_recipe(const pb::Recipe& recipe);

// Whether the recipe can be run at any batch size.
bool takes_batch(const pb::Recipe& recipe);

// Whether a word of the command holds {NAME}, and the same with the value in its place.
bool has_placeholder(std::span<const std::string> words, std::string_view name);
void fill_in(std::vector<std::string>& words, std::string_view name, const std::string& value);

// Those that it states, other than the batch: each {NAME}, or a workload's size and seq.
std::map<std::string, std::string> named_sizes(const pb::Recipe& recipe);

// How many devices the virtual machine has: one node's share of the ranks.
int devices_of(const pb::Recipe& recipe);

// The program and its arguments. A command that accumulates has one part's size for its {bs}.
std::vector<std::string> command_for(const pb::Recipe& recipe, std::int64_t batch);

// The same as one line to show, without its secrets.
std::string command_line_for(const pb::Recipe& recipe, std::int64_t batch);

// The values of the options that the tracer acts on in the traced process, by their names.
std::map<std::string, std::string> options_for_tracer(const pb::Recipe& recipe);

// "yolov3-bs16.vtrace", or "train-bs32.vtrace" for `python train.py`.
std::string default_trace_name(const pb::Recipe& recipe, std::int64_t batch);

}  // namespace vramcast
