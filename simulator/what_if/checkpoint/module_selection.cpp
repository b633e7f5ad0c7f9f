#include "simulator/what_if/checkpoint/module_selection.h"

#include "base/input_error.h"
#include "base/text.h"
#include "proto/trace_tables.h"
#include "simulator/what_if/module_names.h"

namespace vramcast {
namespace {

// One of each class, blocks first, as those are what one would checkpoint.
std::string examples(const pb::Trace& trace, ModuleTree::Ids offered, const ModuleSet& called) {
  constexpr size_t kMostExamples = 5;
  offered.insert(offered.end(), called.begin(), called.end());
  std::set<std::string> classes;
  std::vector<std::string> labels;
  for (const std::uint32_t id : offered) {
    const pb::Module& module = entry(trace.modules(), id);
    if (called.contains(id) && labels.size() < kMostExamples &&
        classes.insert(module.class_name()).second) {
      labels.push_back(module_label(module));
    }
  }
  return joined(labels, ", ");
}

}  // namespace

ModuleSet select_modules(const pb::Trace& trace, std::span<const std::string> patterns) {
  ModuleSet called;
  for (const pb::Event& event : trace.events()) {
    if (event.module_begin().module() != 0) called.insert(event.module_begin().module());
  }
  if (called.empty()) {
    throw InputError(
        "--checkpoint needs modules, and this trace shows none; call "
        "torch.utils.checkpoint in the program, and trace it again");
  }
  const ModuleTree tree = module_tree_of(trace);
  ModuleSet selected;
  for (const std::string& pattern : patterns) {
    ModuleTree::Ids found = tree.chosen_by(pattern);
    std::erase_if(found, [&](std::uint32_t id) { return !called.contains(id); });
    if (found.empty()) {
      throw InputError(
          "--checkpoint '{}' {}; give a path or a class: {}", pattern,
          counts_blocks(pattern)
              ? "finds no blocks, which are the members of a Sequential or a ModuleList"
              : "matches no module that ran",
          examples(trace, tree.chosen_by("every:1"), called));
    }
    selected.insert(found.begin(), found.end());
  }
  return selected;
}

}  // namespace vramcast
