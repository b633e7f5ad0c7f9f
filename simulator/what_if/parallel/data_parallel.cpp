// nn.DataParallel: each call copies the weights to the other devices and runs the model on all of
// them. The loss, the optimizer and the sum of the gradients are on the first.

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "simulator/what_if/parallel/collectives.h"
#include "simulator/what_if/parallel/replicas.h"
#include "simulator/what_if/parallel/strategies.h"

namespace vramcast {
namespace {

constexpr std::array kBundleLimit = {mebibytes(10)};

class DataParallel {
 public:
  explicit DataParallel(Change& change)
      : program_(change.program),
        out_(change.out()),
        devices_(static_cast<std::int32_t>(change.asked.gpus())),
        replicas_(program_, out_, devices_) {
    for (const ModuleCall& call : program_.module_calls()) {
      const bool is_nested = !calls_.empty() && call.begin < calls_.back().end;
      if (!is_nested && call.phase != pb::BACKWARD && program_.models().trained_at(call.module)) {
        calls_.push_back(call);
      }
    }
    last_uses_.resize(calls_.size());
    find_replicated_nodes();
  }

  void run() {
    size_t next_call = 0;
    size_t next_node = 0;
    size_t next_end = 0;
    size_t next_arrival = 0;
    for (int i = 0; i < program_.trace().events_size(); ++i) {
      while (take_if(nodes_, next_node, [&](const BackwardNode& one) { return one.begin < i; })) {
      }
      if (take_if(calls_, next_call, [&](const ModuleCall& one) { return one.begin <= i; })) {
        i = forward(next_call - 1, i);
      } else if (const auto* node = take_if(
                     nodes_, next_node, [&](const BackwardNode& one) { return one.begin == i; })) {
        replicas_.copy_inside(i, node->end);
        i = node->end;
      } else {
        replicas_.copy_outside(i);
      }
      for (; !copies_.empty() && copies_.begin()->first <= i; copies_.erase(copies_.begin())) {
        out_.free(copies_.begin()->second);
      }
      while (const Arrival* arrival = take_if(program_.backward().arrivals(), next_arrival,
                                              [&](const Arrival& one) { return one.event <= i; })) {
        hold(*arrival);
      }
      while (const auto* node = take_if(program_.backward().nodes(), next_end,
                                        [&](const BackwardNode& one) { return one.end <= i; })) {
        if (node->is_last) reduce();
      }
    }
  }

 private:
  // A node with no forward operator, such as the one that stores a gradient, goes with the last.
  void find_replicated_nodes() {
    std::optional<size_t> call;
    for (const BackwardNode& node : program_.backward().nodes()) {
      if (node.forward) call = call_around(calls_, *node.forward);
      if (!call) continue;
      nodes_.push_back(node);
      for (int i = node.begin; i < node.end; ++i) {
        const pb::Event& event = program_.trace().events(i);
        for (const std::uint32_t storage : event.operator_begin().arguments().storages()) {
          last_uses_[*call][StorageId{storage}] = node.end;
        }
        if (event.has_saved_released()) last_uses_[*call][StorageId{event.saved_released()}] = i;
      }
    }
  }

  // Returns its last event.
  int forward(size_t index, int first) {
    const ModuleCall& call = calls_[index];
    if (index == 0) start_nccl(out_, devices_, devices_, /*all_reduces=*/false);
    const Model& model = *program_.models().trained_at(call.module);
    broadcast(model.parameters, index);
    broadcast(model.buffers, index);
    replicas_.copy_inside(first, call.end);
    replicas_.gather_results(call);
    return std::max(first, call.end);
  }

  // A replica's weights are views of these bundles, which live as long as autograd needs any.
  void broadcast(const Weights& weights, size_t call) {
    for (const Bundle& bundle : bundles_of(weights, kBundleLimit)) {
      int last_use = calls_[call].end;
      for (const Weight* weight : bundle.members) {
        last_use = std::max(last_use, last_uses_[call][weight->use.storage]);
      }
      const NewStorage flat = flatten(bundle, 0);
      for (std::int32_t device = 1; device < devices_; ++device) {
        copies_.emplace(last_use, flat_buffer(out_, "Broadcast", bundle.bytes, *bundle.members[0],
                                              {.device = device}));
      }
      out_.free(flat);
    }
  }

  NewStorage flatten(const Bundle& bundle, std::int32_t device) {
    if (!bundle.needs_copy()) return NewStorage::kNone;
    return flat_buffer(out_, "aten::flatten_dense_tensors", bundle.bytes, *bundle.members[0],
                       {.device = device});
  }

  // A replica's gradient is always a new one, since the sum so far is with the parameter.
  void hold(const Arrival& arrival) {
    if (!arrivals_.emplace(arrival.parameter, &arrival).second) return;
    for (std::int32_t device = 0; device < devices_; ++device) {
      gradients_.push_back(arrival.is_new
                               ? replicas_.take(device, arrival.gradient.storage)
                               : flat_buffer(out_, "BroadcastBackward", arrival.parameter->bytes(),
                                             *arrival.parameter, {.device = device}));
    }
  }

  void reduce() {
    std::vector<std::pair<NewStorage, std::vector<const Arrival*>>> sums;
    for (const Model& model : program_.models().trained()) {
      const auto has_arrived = [&](const Weight* one) { return arrivals_.contains(one); };
      if (std::ranges::none_of(model.parameters, has_arrived)) continue;
      for (const auto& [sum, bundle] : add_up(model)) {
        auto& arrived = sums.emplace_back(sum, std::vector<const Arrival*>()).second;
        for (const Weight* one : bundle.members) {
          if (has_arrived(one)) arrived.push_back(arrivals_[one]);
        }
      }
    }
    for (const NewStorage gradient : std::exchange(gradients_, {})) out_.free(gradient);
    for (const auto& [sum, arrived] : sums) replicas_.store(sum, arrived);
    arrivals_.clear();
  }

  // Every parameter was broadcast by one node, so those with no gradient are given zeros to add.
  std::vector<std::pair<NewStorage, Bundle>> add_up(const Model& model) {
    for (const Weight* one : model.parameters) {
      for (std::int32_t device = 0; device < devices_ && !arrivals_.contains(one); ++device) {
        gradients_.push_back(
            flat_buffer(out_, "BroadcastBackward", one->bytes(), *one, {.device = device}));
      }
    }
    std::vector<std::pair<NewStorage, Bundle>> sums;
    std::vector<NewStorage> flats;
    for (const Bundle& bundle :
         bundles_of(model.parameters, kBundleLimit, Closing::kBeforePassing)) {
      const std::vector<NewStorage> earlier = std::exchange(flats, {});
      for (std::int32_t device = 0; device < devices_; ++device) {
        flats.push_back(flatten(bundle, device));
      }
      for (const NewStorage flat : earlier) out_.free(flat);
      sums.emplace_back(flat_buffer(out_, "ReduceAddCoalesced", bundle.bytes, *bundle.members[0]),
                        bundle);
    }
    for (const NewStorage flat : flats) out_.free(flat);
    return sums;
  }

  const Program& program_;
  TraceRewriter& out_;
  std::int32_t devices_;
  Replicas replicas_;
  std::vector<ModuleCall> calls_;
  std::vector<BackwardNode> nodes_;                  // those that each replica runs
  std::vector<std::map<StorageId, int>> last_uses_;  // by call: an event of its backward pass
  std::multimap<int, NewStorage> copies_;            // of weights, by their last event
  std::map<const Weight*, const Arrival*> arrivals_;
  std::vector<NewStorage> gradients_;  // the replicas'
};

}  // namespace

void wrap_in_data_parallel(Change& change) {
  DataParallel(change).run();
  change.notes.batch_parts *= change.asked.gpus();
  change.describe(DoubtId::kDp,
                  fmt::format("DataParallel shares the batch among {} devices; the first also "
                              "has all of the input and output, the loss and the optimizer",
                              change.asked.gpus()));
}

}  // namespace vramcast
