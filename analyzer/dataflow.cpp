#include "analyzer/dataflow.h"

#include <algorithm>
#include <boost/range/iterator_range.hpp>

namespace vramcast {

class Dataflow::Builder {
 public:
  explicit Builder(Dataflow& flow) : flow_(flow), tree_(flow.tree_), saves_(flow.facts_.size()) {}

  Graph build() {
    for (int i = 0; i < tree_.trace().events_size(); ++i) read(i);
    for (const StorageId id : flow_.storages_) {
      if (saves_[index_of(id)] > 0) facts(id).saved_until = facts(id).freed;
    }
    return {boost::edges_are_unsorted_multi_pass, ends_.begin(), ends_.end(), edges_.begin(),
            static_cast<Vertex>(flow_.facts_.size() + tree_.calls().size())};
  }

 private:
  TensorFacts& facts(StorageId id) { return flow_.facts_[index_of(id)]; }

  void link(StorageId id, CallId op, Use use) {
    if (id == StorageId::kNone || op == CallId::kNone) return;
    const auto tensor = static_cast<Vertex>(id);
    const bool is_input = use == Use::kReads || use == Use::kSaves;
    ends_.emplace_back(is_input ? tensor : flow_.vertex(op), is_input ? flow_.vertex(op) : tensor);
    edges_.push_back({use});
  }

  void read(int i) {
    const pb::Event& event = tree_.trace().events(i);
    switch (event.kind_case()) {
      case pb::Event::kAllocate:
        return link(StorageId{++made_}, flow_.operator_at(i), Use::kMakes);
      case pb::Event::kOperatorBegin:
        return begin(i, flow_.calls_.call_at(i));
      case pb::Event::kOperatorEnd:
        return note_shapes(event.operator_end().results(), i);
      case pb::Event::kRole:
        return declare(event.role());
      case pb::Event::kSaved:
        for (const std::uint32_t id : event.saved().tensor().storages()) {
          ++saves_[id];
          link(StorageId{id}, flow_.operator_at(i), Use::kSaves);
        }
        return;
      case pb::Event::kSavedReleased:
        return release(StorageId{event.saved_released()}, i);
      case pb::Event::kUnheld:
        facts(StorageId{event.unheld()}).let_go =
            std::min(facts(StorageId{event.unheld()}).let_go, i);
        return;
      default:
        return;
    }
  }

  void begin(int i, CallId id) {
    if (flow_.operator_at(i) != id || flow_.calls_.only_views(id)) return;
    flow_.operators_.push_back(id);
    const Call& call = tree_.call(id);
    uses_.clear();
    tree_.append_tensors(call.begin->arguments(), uses_);
    for (const TensorUse& use : uses_) {
      link(use.storage, id, Use::kReads);
      if (is_written(call, use)) link(use.storage, id, Use::kWrites);
      TensorFacts& tensor = facts(use.storage);
      tensor.last_use = std::max(tensor.last_use, call.end_event);
      if (tensor.shape == nullptr) tensor.shape = use.tensor;
    }
  }

  // A storage is often made flat, and takes its shape from the calls around that.
  void note_shapes(const pb::Operands& results, int i) {
    uses_.clear();
    tree_.append_tensors(results, uses_);
    const int begin = flow_.calls_.at(i).begin_event;
    for (const TensorUse& use : uses_) {
      TensorFacts& tensor = facts(use.storage);
      if (tensor.shape == nullptr || tensor.born > begin) tensor.shape = use.tensor;
    }
  }

  void declare(const pb::Role& role) {
    const std::vector<TensorUse> tensors = tree_.tensors(role.tensors());
    if (tensors.empty() || tensors[0].storage == StorageId::kNone) return;
    TensorFacts& tensor = facts(tensors[0].storage);
    if (tensor.is_state()) return;
    tensor.role = role.kind();
    tensor.name = role.name();
    if (tensor.shape == nullptr) tensor.shape = tensors[0].tensor;
    if (tensors.size() < 2 || tensors[1].storage == StorageId::kNone) return;
    // Even one that belongs to no module that is called.
    tensor.parameter = tensors[1].storage;
    if (!facts(tensor.parameter).role) facts(tensor.parameter).role = pb::Role::PARAMETER;
  }

  void release(StorageId id, int i) {
    --saves_[index_of(id)];
    facts(id).saved_until = i;
    if (flow_.calls_.at(i).task == CallId::kNone) return;
    facts(id).is_unpacked = true;
    facts(id).last_use = std::max(facts(id).last_use, i);
  }

  Dataflow& flow_;
  const CallTree& tree_;
  std::vector<int> saves_;  // by storage
  std::vector<std::pair<Vertex, Vertex>> ends_;
  std::vector<Edge> edges_;
  std::vector<TensorUse> uses_;
  std::uint32_t made_ = 0;
};

Dataflow::Dataflow(const CallTree& tree) : tree_(tree), calls_(tree) {
  for (const Allocation& one : tree.allocations()) {
    if (!facts_.empty()) storages_.push_back(static_cast<StorageId>(facts_.size()));
    facts_.push_back({.born = one.event, .freed = one.free_event, .let_go = one.free_event});
  }
  graph_ = Builder(*this).build();
  facts_[0] = {};
}

CallId Dataflow::operator_at(int event) const {
  const CallId statement = calls_.at(event).statement;
  return statement == CallId::kNone ? calls_.call_at(event) : statement;
}

std::span<const StorageId> Dataflow::born_between(int begin, int end) const {
  const auto born = [&](StorageId storage) { return (*this)[storage].born; };
  const auto first = std::ranges::lower_bound(storages_, begin, {}, born);
  return {first, std::ranges::lower_bound(first, storages_.end(), end, {}, born)};
}

CallId Dataflow::maker(StorageId id) const {
  const std::vector<CallId> makers = to(id, Use::kMakes);
  return makers.empty() ? CallId::kNone : makers.front();
}

std::vector<CallId> Dataflow::from(StorageId id, Use use) const {
  std::vector<CallId> found;
  for (const auto edge : boost::make_iterator_range(out_edges(static_cast<Vertex>(id), graph_))) {
    if (graph_[edge].use == use) found.push_back(call_of(target(edge, graph_)));
  }
  return found;
}

std::vector<CallId> Dataflow::to(StorageId id, Use use) const {
  std::vector<CallId> found;
  for (const auto edge : boost::make_iterator_range(in_edges(static_cast<Vertex>(id), graph_))) {
    if (graph_[edge].use == use) found.push_back(call_of(source(edge, graph_)));
  }
  return found;
}

std::vector<StorageId> Dataflow::inputs(CallId op) const {
  std::vector<StorageId> found;
  for (const auto edge : boost::make_iterator_range(in_edges(vertex(op), graph_))) {
    if (graph_[edge].use == Use::kReads) found.push_back(StorageId{source(edge, graph_)});
  }
  return found;
}

std::vector<StorageId> Dataflow::outputs(CallId op) const {
  std::vector<StorageId> found;
  for (const auto edge : boost::make_iterator_range(out_edges(vertex(op), graph_))) {
    if (graph_[edge].use == Use::kMakes) found.push_back(StorageId{target(edge, graph_)});
  }
  return found;
}

}  // namespace vramcast
