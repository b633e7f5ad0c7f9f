// DistributedDataParallel with its default arguments. Gradients stay where they were, and are
// copied to buckets and back, so the program's own events are unchanged.

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>

#include "simulator/what_if/parallel/collectives.h"
#include "simulator/what_if/parallel/strategies.h"

namespace vramcast {
namespace {

constexpr std::array kBroadcastLimit = {mebibytes(250)};
constexpr std::array kBucketLimits = {mebibytes(1), mebibytes(25)};
constexpr std::array kNoLimit = {kLargestSize};
constexpr size_t kBroadcastsInFlight = 2;

std::vector<Bundle> in_order_of_first_members(const Weights& weights,
                                              std::span<const Bytes> limits) {
  std::map<const Weight*, size_t> positions;
  for (const Weight* weight : weights) positions.emplace(weight, positions.size());
  std::vector<Bundle> bundles = bundles_of(weights, limits);
  std::ranges::sort(bundles, {}, [&](const Bundle& one) { return positions[one.members[0]]; });
  return bundles;
}

class Reducer {
 public:
  Reducer(TraceRewriter& out, const Model& model, const std::vector<Arrival>& arrivals)
      : out_(out),
        model_(model),
        buffers_(in_order_of_first_members(model.buffers, kBroadcastLimit)) {
    std::ranges::copy_if(model.parameters, std::back_inserter(trainable_), &Weight::is_trainable);
    std::set<const Weight*> awaited(trainable_.begin(), trainable_.end());
    for (const Arrival& arrival : arrivals) {
      if (awaited.erase(arrival.parameter) == 0) continue;
      ready_order_.push_back(arrival.parameter);
      all_ready_ = arrival.event;
    }
    for (const Bundle& bucket : bundles_of(ready_order_, kBucketLimits)) {
      completed_by_[bucket.members.back()] = bucket.bytes;
    }
  }

  // Such a model runs only with find_unused_parameters, under which the first buckets stay.
  [[nodiscard]] bool has_unused() const {
    return !ready_order_.empty() && ready_order_.size() < trainable_.size();
  }

  void construct() {
    Weights state = model_.parameters;
    state.insert(state.end(), model_.buffers.begin(), model_.buffers.end());
    broadcast(in_order_of_first_members(state, kBroadcastLimit));
    std::vector<Bundle> first = has_unused() ? in_order_of_first_members(trainable_, kBucketLimits)
                                             : in_order_of_first_members(trainable_, kNoLimit);
    std::ranges::reverse(first);
    replace_buckets(first);
  }

  // Once, in the order in which the first backward pass gave the gradients.
  void rebuild() {
    if (ready_order_.empty() || has_unused() || std::exchange(is_rebuilt_, true)) return;
    replace_buckets(bundles_of(ready_order_, kBucketLimits));
  }

  void before_forward(int event, pb::Phase phase) {
    if (event > all_ready_ && phase != pb::VALIDATION) rebuild();
    broadcast(buffers_);
  }

  // A bucket is reduced as soon as its last gradient is there.
  void after_arrival(const Weight& parameter) {
    const auto bucket = completed_by_.find(&parameter);
    if (bucket != completed_by_.end())
      communicate(out_, "ddp::all_reduce", bucket->second, parameter);
  }

 private:
  void broadcast(const std::vector<Bundle>& bundles) {
    std::deque<NewStorage> in_flight;
    for (const Bundle& bundle : bundles) {
      if (in_flight.size() == kBroadcastsInFlight) {
        out_.free(in_flight.front());
        in_flight.pop_front();
      }
      in_flight.push_back(bundle.needs_copy() ? flat_buffer(out_, "ddp::broadcast", bundle.bytes,
                                                            *bundle.members[0])
                                              : NewStorage::kNone);
    }
    for (const NewStorage flat : in_flight) out_.free(flat);
  }

  void replace_buckets(const std::vector<Bundle>& bundles) {
    for (const NewStorage bucket : std::exchange(buckets_, {})) out_.free(bucket);
    for (const Bundle& bundle : bundles) {
      buckets_.push_back(flat_buffer(out_, "ddp::bucket", bundle.bytes, *bundle.members[0]));
    }
  }

  TraceRewriter& out_;
  const Model& model_;
  std::vector<Bundle> buffers_;
  Weights trainable_, ready_order_;
  std::map<const Weight*, Bytes> completed_by_;  // the size of a bucket, by its last member
  int all_ready_ = 0;
  bool is_rebuilt_ = false;
  std::vector<NewStorage> buckets_;
};

}  // namespace

void wrap_in_ddp(Change& change) {
  TraceRewriter& out = change.out();
  const pb::Trace& trace = change.program.trace();
  const std::vector<Arrival>& traced = change.program.backward().arrivals();
  std::map<std::uint32_t, Reducer> reducers;
  std::multimap<int, Reducer*> constructions;
  // Their gradients must be reduced too. They are taken to come first, as they are used last.
  std::deque<Weight> loose;
  std::vector<Model> models = change.program.models().trained();
  std::vector<Arrival> arrivals;
  for (const TensorUse& use : change.program.models().loose_parameters()) {
    models[0].parameters.push_back(&loose.emplace_back(Weight{.use = use}));
    arrivals.push_back({.parameter = &loose.back()});
  }
  arrivals.insert(arrivals.end(), traced.begin(), traced.end());
  for (const Model& model : models) {
    Reducer& reducer = reducers.try_emplace(model.root, out, model, arrivals).first->second;
    constructions.emplace(model.placed, &reducer);
  }
  // These go on to repeat a pass, and the buckets are rebuilt only once, before most of those.
  const bool passes_will_repeat =
      change.asked.parts() > 1 || change.asked.graphs.value_or(GraphMode::kOff) != GraphMode::kOff;

  auto next = constructions.begin();
  size_t next_arrival = 0;
  for (int i = 0; i < trace.events_size(); ++i) {
    for (; next != constructions.end() && next->first == i; ++next) {
      if (next == constructions.begin())
        start_nccl(out, 1, out.trace().provenance().world(), /*all_reduces=*/true);
      next->second->construct();
      if (passes_will_repeat) next->second->rebuild();
    }
    const pb::Phase phase = change.program.place(i).phase;
    if (trace.events(i).has_module_begin() && phase != pb::BACKWARD) {
      const auto called = reducers.find(trace.events(i).module_begin().module());
      if (called != reducers.end()) called->second.before_forward(i, phase);
    }
    out.copy(i);
    while (const Arrival* arrival =
               take_if(traced, next_arrival, [&](const Arrival& one) { return one.event == i; })) {
      for (auto& [root, reducer] : reducers) reducer.after_arrival(*arrival->parameter);
    }
  }

  const bool has_unused =
      std::ranges::any_of(reducers, [](const auto& one) { return one.second.has_unused(); });
  change.describe(DoubtId::kDdp,
                  fmt::format("one rank of {} under DistributedDataParallel, with {}; the "
                              "batch is that rank's",
                              change.asked.gpus(),
                              has_unused ? "find_unused_parameters=True, since some "
                                           "parameters get no gradient"
                                         : "its default arguments"));
}

}  // namespace vramcast
