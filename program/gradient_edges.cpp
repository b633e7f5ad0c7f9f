#include "program/gradient_edges.h"

#include <algorithm>
#include <map>

#include "program/call_structure.h"

namespace vramcast {

class GradientEdges::Follower {
 public:
  Follower(const Program& program, GradientEdges& found)
      : program_(program), structure_(program.structure()), found_(found) {}

  void follow(CallId id) {
    const Call& node = program_.call(id);
    const Call& forward = program_.call(structure_.of(id).forward);
    take_inputs(node, differentiable(*forward.results));
    const std::vector<StorageId> arguments = differentiable(forward.begin->arguments());
    const pb::Node& edges = node.begin->node();
    std::vector<StorageId> added_to;
    for (int i = 0; i < std::min(edges.next_size(), edges.inputs_size()); ++i) {
      if (edges.next(i) == 0) continue;
      const StorageId tensor = std::ssize(arguments) == edges.next_size()
                                   ? arguments[static_cast<size_t>(i)]
                                   : StorageId::kNone;
      const auto [awaited, is_first] = awaited_.try_emplace({edges.next(i), edges.inputs(i)});
      awaited->second.push_back(tensor);
      if (!is_first) added_to.push_back(tensor);
    }
    if (!added_to.empty()) take_sums(id, added_to);
  }

 private:
  [[nodiscard]] std::vector<StorageId> differentiable(const pb::Operands& operands) const {
    std::vector<StorageId> storages;
    for (const TensorUse& use : program_.tensors(operands)) {
      if (use.tensor->requires_grad()) storages.push_back(use.storage);
    }
    return storages;
  }

  void pair(StorageId gradient, StorageId tensor) { found_.tensors_[gradient].push_back(tensor); }

  void take_inputs(const Call& node, const std::vector<StorageId>& results) {
    for (const TensorUse& gradient : program_.tensors(node.begin->arguments())) {
      const auto awaited = awaited_.extract({node.begin->node().id(), gradient.position});
      if (!awaited) continue;
      for (const StorageId tensor : awaited.mapped()) pair(gradient.storage, tensor);
      if (gradient.position < std::ssize(results)) {
        pair(gradient.storage, results[static_cast<size_t>(gradient.position)]);
      }
    }
  }

  // If the node returned nothing along some edge, the sums cannot be told apart.
  void take_sums(CallId node, const std::vector<StorageId>& tensors) {
    const CallId task = program_.call(node).place.call;
    std::vector<const Call*> sums;
    for (const int event :
         program_.events_of(pb::Event::kOperatorBegin, program_.call(node).end_event,
                            program_.call(task).end_event)) {
      const Call& call = program_.call(structure_.call_at(event));
      if (call.place.call == task && call.is(Trait::kAdds)) sums.push_back(&call);
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const StorageId tensor = sums.size() == tensors.size() ? tensors[i] : StorageId::kNone;
      for (const pb::Operands* operands : {&sums[i]->begin->arguments(), sums[i]->results}) {
        for (const std::uint32_t storage : operands->storages()) pair(StorageId{storage}, tensor);
      }
    }
  }

  const Program& program_;
  const CallStructure& structure_;
  GradientEdges& found_;
  // The tensors whose gradients are on their way, by node and input. kNone: one that is not known.
  std::map<std::pair<std::uint32_t, std::uint32_t>, std::vector<StorageId>> awaited_;
};

GradientEdges::GradientEdges(const Program& program) {
  Follower follower(program, *this);
  for (size_t id = 1; id < program.calls().size(); ++id) {
    if (program.calls()[id].begin->has_node()) follower.follow(static_cast<CallId>(id));
  }
}

bool GradientEdges::is_gradient_of(const TensorUse& gradient, const TensorUse& tensor) const {
  if (element_count(*gradient.tensor) != element_count(*tensor.tensor)) return false;
  const auto found = tensors_.find(gradient.storage);
  return found == tensors_.end() || std::ranges::any_of(found->second, [&](StorageId one) {
           return one == tensor.storage || one == StorageId::kNone;
         });
}

}  // namespace vramcast
