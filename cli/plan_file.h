#pragma once

// A plan as JSON. tracer/python/vramcast/plans.py reads the same.

#include <filesystem>

#include "simulator/what_if/checkpoint/plan.h"

namespace vramcast::cli {

struct PlanFile {
  Plan plan;
  std::vector<std::string> patterns;  // as for --checkpoint
  std::string about;                  // for people
  std::vector<std::string> needs;     // other changes, without which it does not fit
};

// Throws InputError.
PlanFile read_plan(const std::filesystem::path& path);

std::string plan_text(const PlanFile& file);

// An earlier plan is moved aside, and its new name returned. Any other file is refused.
std::optional<std::filesystem::path> write_plan(const std::filesystem::path& path,
                                                const PlanFile& file);
void check_plan_output(const std::filesystem::path& path);

// "layer1.0.relu#2 (ReLU)".
std::string member_text(const PlanMember& member);
const char* treatment_name(Treatment treatment);

}  // namespace vramcast::cli
