#pragma once

// Which modules and parameters the patterns of --checkpoint and --freeze stand for.
//
// A rewrite asks this of a trace's modules, and the traced process asks it of the live ones, so a
// prediction and the real change are of the same modules. It goes by paths and class names alone,
// since a trace has no more. In particular it has no base classes, so a subclass of Sequential or
// ModuleList is known by its numbered members.

#include <cstdint>
#include <string>
#include <vector>

namespace vramcast {

struct NamedModule {
  std::string path, class_name;
  std::uint32_t parent = 0;  // an earlier module's id, or 0 for an outermost one
};

class ModuleTree {
 public:
  using Ids = std::vector<std::uint32_t>;

  // The first has the id 1.
  explicit ModuleTree(std::vector<NamedModule> modules);

  // Throws InputError for every:N with a bad N.
  [[nodiscard]] Ids chosen_by(const std::string& pattern) const;

  // By id: whether it is a Sequential or a ModuleList.
  [[nodiscard]] std::vector<bool> containers() const { return containers_; }

 private:
  [[nodiscard]] const NamedModule& module(std::uint32_t id) const { return modules_.at(id - 1); }
  [[nodiscard]] bool has_children(std::uint32_t id) const { return !children_[id].empty(); }
  [[nodiscard]] bool has_path(std::uint32_t id, const std::string& glob) const;
  [[nodiscard]] bool holds_blocks(std::uint32_t id) const;
  [[nodiscard]] Ids blocks(std::uint32_t root) const;

  std::vector<NamedModule> modules_;
  std::vector<bool> containers_;
  std::vector<Ids> children_;  // by id; the roots are those of 0
  Ids roots_;                  // by id
};

// Whether the pattern is every:N or sqrt, and not a path or a class.
bool counts_blocks(const std::string& pattern);

// Whether the glob of --freeze names that parameter, or a module that holds it.
bool is_frozen_by(const std::string& parameter, const std::string& glob);

}  // namespace vramcast
