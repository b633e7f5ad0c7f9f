#include <set>

#include "simulator/what_if/change.h"

namespace vramcast {
namespace {

std::set<std::uint32_t> pools_of_graphs(const pb::Trace& trace) {
  std::set<std::uint32_t> pools;
  bool is_capturing = false;
  for (const pb::Event& event : trace.events()) {
    if (event.has_capture()) is_capturing = event.capture().action() == pb::Capture::BEGIN;
    if (is_capturing && event.allocate().pool() != 0) pools.insert(event.allocate().pool());
  }
  return pools;
}

}  // namespace

bool share_graph_pool(Change& change) {
  if (!change.asked.shares_graph_pool) return false;
  const std::set<std::uint32_t> pools = pools_of_graphs(change.program.trace());
  if (pools.size() < 2) return false;
  for (int i = 0; i < change.program.trace().events_size(); ++i) {
    pb::Event& event = change.out().copy(i);
    if (pools.contains(event.allocate().pool())) event.mutable_allocate()->set_pool(*pools.begin());
    if (pools.contains(event.pool().pool())) event.mutable_pool()->set_pool(*pools.begin());
  }
  change.describe(DoubtId::kCudaGraphs, "all graphs share one pool");
  return true;
}

}  // namespace vramcast
