#include "simulator/what_if/module_names.h"

namespace vramcast {

ModuleTree module_tree_of(const pb::Trace& trace) {
  std::vector<NamedModule> modules;
  for (const pb::Module& one : trace.modules()) {
    modules.push_back({one.path(), one.class_name(), one.parent()});
  }
  return ModuleTree(std::move(modules));
}

}  // namespace vramcast
