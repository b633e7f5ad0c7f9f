#pragma once

// What to recompute or offload in every model of one kind. docs/plans.md describes the file, and
// tracer/python/vramcast/rematerialization makes it real.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace vramcast {

enum class Treatment : std::uint8_t {
  kRecompute,
  kSelective,  // keeps what products and convolutions return, and recomputes the rest
  kOffload,    // moves what is saved to host memory
};

// One call of a module in a pass through the model.
struct PlanMember {
  std::string path, class_name;
  int call = 1;

  bool operator==(const PlanMember&) const = default;
};

// Calls that follow one another, and are treated as one.
struct PlanRun {
  Treatment treatment = Treatment::kRecompute;
  std::vector<PlanMember> members;

  bool operator==(const PlanRun&) const = default;
};

struct Plan {
  // These tell the model from others.
  std::string model;  // its class
  std::optional<std::int64_t> modules, parameters;

  std::vector<PlanRun> runs;
  std::int64_t copies = 1;  // models of that kind that train, and must all follow it

  bool operator==(const Plan&) const = default;
};

}  // namespace vramcast
