#pragma once

// A plan as JSON.

#include <filesystem>

#include "job/plan.h"

namespace vramcast {

struct PlanFile {
  Plan plan;
  std::vector<std::string> patterns;  // as for --checkpoint
  std::string about;                  // for people
  std::vector<std::string> needs;     // other changes, without which it does not fit
};

// Both throw InputError.
PlanFile read_plan(const std::filesystem::path& path);
PlanFile parse_plan(std::string_view text, const std::string& name);

std::string plan_text(const PlanFile& file);

// An earlier plan is moved aside, and its new name returned. Any other file is refused.
std::optional<std::filesystem::path> write_plan(const std::filesystem::path& path,
                                                const PlanFile& file);
void check_plan_output(const std::filesystem::path& path);

// "layer1.0.relu#2 (ReLU)".
std::string member_text(const PlanMember& member);
const char* treatment_name(Treatment treatment);

}  // namespace vramcast
