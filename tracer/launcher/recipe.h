#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "proto/trace.pb.h"

namespace vramcast {

inline constexpr std::int32_t kDefaultSteps = 3;

// Throws InputError for a flag that built-in workloads do not have, or a value that it cannot take.
// A recipe may come from a trace, and so from anyone.
void check_recipe(const pb::Recipe& recipe);

// Whether the recipe can be run at any batch size.
bool takes_batch(const pb::Recipe& recipe);

// How many devices the virtual machine has: one node's share of the ranks.
int devices_of(const pb::Recipe& recipe);

// The program and its arguments.
std::vector<std::string> command_for(const pb::Recipe& recipe, std::int64_t batch);

// The same as one line to show, without its secrets.
std::string command_line_for(const pb::Recipe& recipe, std::int64_t batch);

// "yolov3-bs16.vtrace", or "train-bs32.vtrace" for `python train.py`.
std::string default_trace_name(const pb::Recipe& recipe, std::int64_t batch);

// Whether an option of a recipe holds for a command as well as for a built-in workload.
bool is_for_any_program(std::string_view option);

// Takes "NAME=VALUE" for a size that the recipe exposes: a workload's size or seq, or a command's
// {NAME} or --NAME. Throws InputError.
void set_scale(pb::Recipe& recipe, const std::string& scale);

}  // namespace vramcast
