#include "simulator/what_if/graphs/model_work.h"

#include <algorithm>

namespace vramcast {

ModelWork::ModelWork(const Program& program, const ModuleCall& own, const Pass& pass)
    : call(own), backward(pass.end), end(pass.end), contained_(end - call.begin) {
  std::fill_n(contained_.begin(), call.end + 1 - call.begin, true);
  find_nodes(program);
  find_results(program);
}

// A node with no forward operator goes with the one before, and so does what lies between two.
void ModelWork::find_nodes(const Program& program) {
  bool is_own = false;
  const BackwardNode* adjoining = nullptr;
  for (const BackwardNode& node : program.backward().nodes()) {
    if (node.begin < call.end || node.end >= end) continue;
    if (node.forward) is_own = *node.forward > call.begin && *node.forward < call.end;
    if (!is_own || node.stores_gradient) {
      adjoining = nullptr;
      continue;
    }
    backward = std::min(backward, node.begin);
    const int first = adjoining != nullptr ? adjoining->end : node.begin;
    std::fill_n(contained_.begin() + (first - call.begin), node.end + 1 - first, true);
    adjoining = &node;
  }
}

void ModelWork::find_results(const Program& program) {
  std::set<StorageId> read;
  for (int i = call.end; i < end; ++i) {
    if (contains(i)) continue;
    for (const std::uint32_t storage :
         program.trace().events(i).operator_begin().arguments().storages()) {
      if (storage != 0 && contains(program.allocation(StorageId{storage}).event))
        read.insert(StorageId{storage});
    }
  }
  results.assign(read.begin(), read.end());
}

// DistributedDataParallel stays eager, around the module that is captured.
std::vector<ModelWork> model_work_in(const Program& program, const Pass& pass) {
  std::vector<ModelWork> found;
  for (const ModuleCall& call : program.module_calls(pass.forward, pass.backward)) {
    if (call.end >= pass.backward) continue;
    const pb::Module& module = entry(program.trace().modules(), call.module);
    const auto is_wrapper = [&](std::uint32_t id) {
      return entry(program.trace().modules(), id).class_name() == "DistributedDataParallel";
    };
    const std::uint32_t root = is_wrapper(module.parent()) ? module.parent() : call.module;
    const bool is_nested = !found.empty() && call.begin < found.back().call.end;
    if (is_nested || is_wrapper(call.module) || program.models().trained_at(root) == nullptr)
      continue;
    if (ModelWork work(program, call, pass); work.has_backward()) found.push_back(std::move(work));
  }
  return found;
}

}  // namespace vramcast
