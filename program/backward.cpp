#include "program/backward.h"

#include <algorithm>
#include <map>
#include <utility>

#include "program/call_structure.h"

namespace vramcast {

Backward::Backward(const CallTree& tree) : tree_(tree) {
  find_nodes();
  find_arrivals();
}

bool Backward::has_updates() const {
  return std::ranges::any_of(nodes_, [&](const BackwardNode& node) {
    return tree_.place(node.begin).phase == pb::BACKWARD &&
           tree_.place(node.end).phase != pb::BACKWARD;
  });
}

void Backward::find_nodes() {
  const CallStructure& structure = tree_.structure();
  for (size_t id = 1; id < tree_.calls().size(); ++id) {
    const Call& task = tree_.calls()[id];
    if (!task.is(Trait::kTask)) continue;
    const Nesting& nesting = structure.of(static_cast<CallId>(id));
    if (!nodes_.empty()) {
      BackwardNode& before = nodes_.back();
      if (nesting.begin_event < before.end) continue;
      before.is_last = !tree_.events_of(pb::Event::kPhase, before.end, nesting.begin_event).empty();
    }
    const Call& node = tree_.call(nesting.own_node);
    nodes_.push_back({.begin = nesting.begin_event,
                      .end = std::min(task.end_event, tree_.trace().events_size() - 1),
                      .stores_gradient = node.is(Trait::kStoresGradient)});
    if (node.forward != CallId::kNone) nodes_.back().forward = tree_.call(node.forward).end_event;
  }
}

void Backward::find_arrivals() {
  std::map<Address, const Weight*> parameters;
  for (const Model& model : tree_.models().trained()) {
    for (const Weight* one : model.parameters) parameters[address_of(one->use)] = one;
  }
  std::map<const Weight*, StorageId> latest;
  for (const Declaration& one : tree_.declarations()) {
    const auto found = parameters.find(address_of(one.parameter));
    const StorageId storage = one.tensor.storage;
    const CallId task = tree_.structure().at(one.event).task;
    if (one.kind != pb::Role::GRADIENT || found == parameters.end() ||
        storage == StorageId::kNone || task == CallId::kNone) {
      continue;
    }
    const bool is_new = std::exchange(latest[found->second], storage) != storage &&
                        tree_.place(tree_.allocation(storage).event).phase == pb::BACKWARD;
    arrivals_.push_back({tree_.call(task).end_event, found->second, one.tensor, is_new});
    announcements_.insert(one.event);
  }
  std::ranges::stable_sort(arrivals_, {}, &Arrival::event);
}

}  // namespace vramcast
