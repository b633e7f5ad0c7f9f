#pragma once

// The operators of a trace and the tensors between them.
//
// A tensor here is a storage, so views do not appear. An operator is a call that the program or
// autograd made; what it calls in turn is folded into it.

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <optional>
#include <vector>

#include "simulator/what_if/call_structure.h"

namespace vramcast {

// Times are events. One that never comes is the number of events.
struct TensorFacts {
  const pb::Tensor* shape = nullptr;  // none for a workspace
  int born = 0, freed = 0;
  int let_go = 0;            // by the program; from then on only autograd keeps it
  int last_use = 0;          // 0: nothing reads it
  int saved_until = 0;       // 0: autograd never saves it
  bool is_unpacked = false;  // a backward pass lets go of it
  std::optional<pb::Role::Kind> role;
  std::uint32_t name = 0;                  // strings: of a parameter, a buffer or a state
  StorageId parameter = StorageId::kNone;  // of a gradient or a state

  [[nodiscard]] bool is_weight() const {
    return role == pb::Role::PARAMETER || role == pb::Role::BUFFER;
  }
  // The model's or the optimizer's, as opposed to a batch's.
  [[nodiscard]] bool is_state() const { return role && role != pb::Role::BATCH_INPUT; }
};

class Dataflow {
 public:
  explicit Dataflow(const CallTree& tree);

  [[nodiscard]] const CallTree& tree() const { return tree_; }
  [[nodiscard]] const CallStructure& calls() const { return calls_; }

  // From 1.
  [[nodiscard]] const std::vector<StorageId>& storages() const { return storages_; }
  [[nodiscard]] const TensorFacts& operator[](StorageId id) const { return facts_[index_of(id)]; }
  [[nodiscard]] std::span<const StorageId> born_between(int begin, int end) const;
  // In the order of the trace.
  [[nodiscard]] const std::vector<CallId>& operators() const { return operators_; }

  [[nodiscard]] CallId maker(StorageId id) const;
  [[nodiscard]] std::vector<CallId> readers(StorageId id) const { return from(id, Use::kReads); }
  [[nodiscard]] std::vector<CallId> savers(StorageId id) const { return from(id, Use::kSaves); }
  // In place.
  [[nodiscard]] std::vector<CallId> writers(StorageId id) const { return to(id, Use::kWrites); }

  [[nodiscard]] std::vector<StorageId> inputs(CallId op) const;
  [[nodiscard]] std::vector<StorageId> outputs(CallId op) const;  // temporaries too

  // The operator that an event belongs to.
  [[nodiscard]] CallId operator_at(int event) const;

 private:
  enum class Use : std::uint8_t { kReads, kSaves, kMakes, kWrites };
  struct Edge {
    Use use;
  };
  using Graph =
      boost::compressed_sparse_row_graph<boost::bidirectionalS, boost::no_property, Edge,
                                         boost::no_property, std::uint32_t, std::uint32_t>;
  using Vertex = Graph::vertex_descriptor;
  class Builder;

  [[nodiscard]] Vertex vertex(CallId op) const { return facts_.size() + index_of(op); }
  [[nodiscard]] CallId call_of(Vertex one) const {
    return static_cast<CallId>(one - facts_.size());
  }
  [[nodiscard]] std::vector<CallId> from(StorageId id, Use use) const;
  [[nodiscard]] std::vector<CallId> to(StorageId id, Use use) const;

  const CallTree& tree_;
  CallStructure calls_;
  std::vector<TensorFacts> facts_;
  std::vector<StorageId> storages_;
  std::vector<CallId> operators_;
  Graph graph_;  // the storages, then the calls
};

}  // namespace vramcast
