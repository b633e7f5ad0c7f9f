#include "tracer/probe/graph_edges.h"

#include <c10/util/flat_hash_map.h>
#include <c10/util/hash.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <mutex>
#include <tuple>

namespace vramcast::probe {
namespace {

using NodeOfTask = std::tuple<const void*, int>;

std::mutex numbers_mutex;
// Of the nodes that have yet to run.
auto& node_numbers = *new ska::flat_hash_map<NodeOfTask, std::uint32_t, c10::hash<NodeOfTask>>;
std::uint32_t last_node_number = 0;

std::uint32_t number_of(const NodeOfTask& node) {
  std::uint32_t& number = node_numbers[node];
  return number != 0 ? number : number = ++last_node_number;
}

}  // namespace

void describe_node(const at::RecordFunction& call, OperatorCall& described,
                   OperandEncoder& encoder) {
  const auto node = torch::autograd::get_current_node();
  // One that another node calls itself is no part of the graph.
  if (!node || static_cast<std::int64_t>(node->sequence_nr()) != call.seqNr()) return;
  const int task = torch::autograd::get_current_graph_task_id();
  const std::lock_guard lock(numbers_mutex);
  described.node = number_of({node.get(), task});
  node_numbers.erase({node.get(), task});
  for (size_t i = 0; i < node->num_outputs(); ++i) {
    const torch::autograd::Edge& edge = node->next_edge(i);
    if (!edge.is_valid()) continue;
    const bool is_wanted = node->task_should_compute_output(i);
    encoder.add_edge(is_wanted ? number_of({edge.function.get(), task}) : 0, edge.input_nr);
    ++described.edges;
  }
}

void number_nodes_anew() {
  if (torch::autograd::get_current_graph_task_id() >= 0) return;
  const std::lock_guard lock(numbers_mutex);
  node_numbers.clear();
  last_node_number = 0;
}

}  // namespace vramcast::probe
