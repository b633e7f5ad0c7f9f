#pragma once

// The operators of a trace and the tensors between them.
//
// A tensor here is a storage, so views do not appear. An operator is a call that the program or
// autograd made; what it calls in turn is folded into it.

#include <boost/graph/compressed_sparse_row_graph.hpp>
#include <optional>
#include <vector>

#include "program/call_structure.h"
#include "program/storages.h"

namespace vramcast {

class Dataflow {
 public:
  explicit Dataflow(const Program& program);

  [[nodiscard]] const Program& program() const { return program_; }
  [[nodiscard]] const CallStructure& calls() const { return calls_; }

  [[nodiscard]] const std::vector<StorageId>& storages() const { return facts_.ids(); }
  [[nodiscard]] const StorageFacts& operator[](StorageId id) const { return facts_[id]; }

  // In the order of the trace.
  [[nodiscard]] const std::vector<CallId>& operators() const { return operators_; }

  [[nodiscard]] CallId maker(StorageId id) const;
  [[nodiscard]] std::vector<CallId> readers(StorageId id) const { return from(id, Use::kReads); }
  [[nodiscard]] std::vector<CallId> savers(StorageId id) const { return from(id, Use::kSaves); }
  // In place.
  [[nodiscard]] std::vector<CallId> writers(StorageId id) const { return to(id, Use::kWrites); }

  [[nodiscard]] std::vector<StorageId> inputs(CallId op) const;
  [[nodiscard]] std::vector<StorageId> outputs(CallId op) const;  // temporaries too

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

  [[nodiscard]] Vertex vertex(CallId op) const {
    return program_.allocations().size() + index_of(op);
  }
  [[nodiscard]] CallId call_of(Vertex one) const {
    return static_cast<CallId>(one - program_.allocations().size());
  }
  [[nodiscard]] std::vector<CallId> from(StorageId id, Use use) const;
  [[nodiscard]] std::vector<CallId> to(StorageId id, Use use) const;

  const Program& program_;
  const CallStructure& calls_;
  const Storages& facts_;
  std::vector<CallId> operators_;
  Graph graph_;  // the storages, then the calls
};

}  // namespace vramcast
