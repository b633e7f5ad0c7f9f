#include "analyzer/dataflow.h"

#include <algorithm>
#include <boost/range/iterator_range.hpp>

namespace vramcast {

class Dataflow::Builder {
 public:
  explicit Builder(Dataflow& flow) : flow_(flow), program_(flow.program_) {}

  Graph build() {
    for (int i = 0; i < program_.trace().events_size(); ++i) read(i);
    return {boost::edges_are_unsorted_multi_pass, ends_.begin(), ends_.end(), edges_.begin(),
            static_cast<Vertex>(program_.allocations().size() + program_.calls().size())};
  }

 private:
  void link(StorageId id, CallId op, Use use) {
    if (id == StorageId::kNone || op == CallId::kNone) return;
    const auto tensor = static_cast<Vertex>(id);
    const bool is_input = use == Use::kReads || use == Use::kSaves;
    ends_.emplace_back(is_input ? tensor : flow_.vertex(op), is_input ? flow_.vertex(op) : tensor);
    edges_.push_back({use});
  }

  void read(int i) {
    const pb::Event& event = program_.trace().events(i);
    switch (event.kind_case()) {
      case pb::Event::kAllocate:
        return link(StorageId{++made_}, flow_.calls_.operator_at(i), Use::kMakes);
      case pb::Event::kOperatorBegin:
        return begin(i, flow_.calls_.call_at(i));
      case pb::Event::kSaved:
        for (const std::uint32_t id : event.saved().tensor().storages()) {
          link(StorageId{id}, flow_.calls_.operator_at(i), Use::kSaves);
        }
        return;
      default:
        return;
    }
  }

  void begin(int i, CallId id) {
    if (flow_.calls_.operator_at(i) != id || flow_.calls_.only_views(id)) return;
    flow_.operators_.push_back(id);
    const Call& call = program_.call(id);
    uses_.clear();
    program_.append_tensors(call.begin->arguments(), uses_);
    for (const TensorUse& use : uses_) {
      link(use.storage, id, Use::kReads);
      if (call.writes(use)) link(use.storage, id, Use::kWrites);
    }
  }

  Dataflow& flow_;
  const Program& program_;
  std::vector<std::pair<Vertex, Vertex>> ends_;
  std::vector<Edge> edges_;
  std::vector<TensorUse> uses_;
  std::uint32_t made_ = 0;
};

Dataflow::Dataflow(const Program& program)
    : program_(program), calls_(program.structure()), facts_(program.storages()) {
  graph_ = Builder(*this).build();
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
