#include "simulator/what_if/graphs/model_work.h"

#include <algorithm>

namespace vramcast {

ModelWork::ModelWork(const CallTree& tree, const ModuleCall& own, const Pass& pass)
    : call(own), backward(pass.end), end(pass.end), contained_(end - call.begin) {
  std::fill_n(contained_.begin(), call.end + 1 - call.begin, true);
  find_nodes(tree);
  find_results(tree);
}

// A node with no forward operator goes with the one before, and so does what lies between two.
void ModelWork::find_nodes(const CallTree& tree) {
  bool is_own = false;
  const BackwardNode* adjoining = nullptr;
  for (const BackwardNode& node : tree.backward().nodes()) {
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

void ModelWork::find_results(const CallTree& tree) {
  std::set<StorageId> read;
  for (int i = call.end; i < end; ++i) {
    if (contains(i)) continue;
    for (const std::uint32_t storage :
         tree.trace().events(i).operator_begin().arguments().storages()) {
      if (storage != 0 && contains(tree.allocation(StorageId{storage}).event))
        read.insert(StorageId{storage});
    }
  }
  results.assign(read.begin(), read.end());
}

// DistributedDataParallel stays eager, around the module that is captured.
std::vector<ModelWork> model_work_in(const CallTree& tree, const Pass& pass) {
  std::vector<ModelWork> found;
  for (const ModuleCall& call : tree.module_calls(pass.forward, pass.backward)) {
    if (call.end >= pass.backward) continue;
    const pb::Module& module = entry(tree.trace().modules(), call.module);
    const auto is_wrapper = [&](std::uint32_t id) {
      return entry(tree.trace().modules(), id).class_name() == "DistributedDataParallel";
    };
    const std::uint32_t root = is_wrapper(module.parent()) ? module.parent() : call.module;
    const bool is_nested = !found.empty() && call.begin < found.back().call.end;
    if (is_nested || is_wrapper(call.module) || tree.models().trained_at(root) == nullptr) continue;
    if (ModelWork work(tree, call, pass); work.has_backward()) found.push_back(std::move(work));
  }
  return found;
}

}  // namespace vramcast
