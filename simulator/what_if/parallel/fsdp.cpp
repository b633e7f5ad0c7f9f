// FSDP2's fully_shard, with its default arguments, on each block and then on the root.
//
// An old parameter is bound to its whole copy while its unit is gathered, and else to its shard.
// Tensors keep their whole shapes, as a DTensor does; only the allocations shrink. Where the loop
// shards in fp32, shards and their gradients are of that type, and all that is gathered is as
// traced.

#include <fmt/core.h>

#include <algorithm>

#include "simulator/what_if/parallel/collectives.h"
#include "simulator/what_if/parallel/reduced_gradients.h"
#include "simulator/what_if/parallel/sharding.h"
#include "simulator/what_if/parallel/strategies.h"

namespace vramcast {
namespace {

struct Unit : ShardedUnit {
  std::vector<NewStorage> shards;           // while it is gathered
  NewStorage gathered = NewStorage::kNone;  // not yet copied out
  std::vector<const Arrival*> arrivals;     // not yet reduced
  std::vector<NewStorage> gradients;
  const ModuleCall* latest_call = nullptr;
  const ModuleCall* in_backward = nullptr;
};

class FullSharding {
 public:
  explicit FullSharding(Change& change)
      : program_(change.program),
        out_(change.out()),
        world_(change.asked.gpus()),
        sizes_(sharded_storages(program_, world_)),
        gather_stream_(out_.unused_stream()),
        reduce_stream_(out_.unused_stream()) {
    for (const ShardedUnit& unit : sharded_units(program_)) {
      Unit& made = units_[unit.module] = {unit};
      for (const Weight* parameter : unit.parameters) owners_[parameter] = &made;
    }
    for (const ModuleCall& call : program_.module_calls()) {
      const auto unit = units_.find(call.module);
      if (unit == units_.end() || call.phase == pb::BACKWARD) continue;
      (unit->second.is_root ? root_calls_ : block_calls_).push_back(call);
      forward_ends_.emplace(call.end, &unit->second);
    }
  }

  [[nodiscard]] size_t blocks() const { return units_.size() - program_.models().trained().size(); }

  void run() {
    start_nccl(out_, 1, out_.trace().provenance().world(), /*all_reduces=*/false);
    size_t next_node = 0;
    size_t next_arrival = 0;
    const BackwardNode* node = nullptr;
    for (int i = 0; i < program_.trace().events_size(); ++i) {
      if (const auto* begun = take_if(program_.backward().nodes(), next_node,
                                      [&](const BackwardNode& one) { return one.begin == i; })) {
        before_node(*(node = begun));
      }
      copy(i);
      while (const Arrival* arrival = take_if(program_.backward().arrivals(), next_arrival,
                                              [&](const Arrival& one) { return one.event == i; })) {
        hold(*arrival);
      }
      if (node != nullptr && node->end == i && node->is_last) finish_backward();
    }
  }

 private:
  void copy(int i) {
    const pb::Event& event = program_.trace().events(i);
    if (program_.backward().announces_arrival(i)) return;
    if (event.has_free() && reduced_.drop(StorageId{event.free()})) return;
    if (const auto ended = forward_ends_.find(i); ended != forward_ends_.end()) {
      // The root stays gathered, since backward begins with it.
      ended->second->is_root ? out_.free(last_gathered_) : reshard(*ended->second);
    }
    pb::Event& made = out_.copy(i);
    if (event.has_allocate()) {
      const auto size = sizes_.find(out_.made_by(i));
      if (size != sizes_.end()) {
        made.mutable_allocate()->set_bytes(std::max(size->second, Bytes(1)).count());
      }
    } else if (event.has_module_begin()) {
      const auto unit = units_.find(event.module_begin().module());
      if (unit != units_.end()) before_forward(unit->second, i);
    }
  }

  void before_forward(Unit& unit, int event) {
    if (program_.place(event).phase == pb::BACKWARD) {
      // A checkpoint computes it again, and then it stays gathered for its own backward.
      out_.free(unshard(unit));
      if (unit.in_backward == nullptr && unit.latest_call != nullptr) open(unit, *unit.latest_call);
      return;
    }
    const std::vector<ModuleCall>& calls = unit.is_root ? root_calls_ : block_calls_;
    if (const auto call = call_around(calls, event)) unit.latest_call = &calls[*call];
    // Each gather's buffer is kept until the next has been issued, so that the two overlap.
    if (!gather(unit)) return;
    out_.free(last_gathered_);
    last_gathered_ = unshard(unit);
  }

  // Nodes run in the reverse of their forward order, so a unit is done when an earlier one starts.
  void before_node(const BackwardNode& node) {
    if (!node.forward) return;
    std::erase_if(open_, [&](Unit* unit) {
      const bool is_done =
          unit->in_backward->begin > *node.forward && takes_gradient(*unit->in_backward);
      if (is_done) after_backward(*unit);
      return is_done;
    });
    const std::optional<size_t> root = call_around(root_calls_, *node.forward);
    if (root) before_backward(root_calls_[*root], root_calls_[*root]);
    if (const std::optional<size_t> block = call_around(block_calls_, *node.forward)) {
      before_backward(block_calls_[*block], root ? root_calls_[*root] : block_calls_[*block]);
    }
  }

  [[nodiscard]] bool takes_gradient(const ModuleCall& call) const {
    return std::ranges::any_of(program_.tensors(*call.arguments),
                               [](const TensorUse& use) { return use.tensor->requires_grad(); });
  }

  // The block that ended last before this call did is fetched ahead.
  void before_backward(const ModuleCall& call, const ModuleCall& root) {
    Unit& unit = units_.at(call.module);
    if (unit.parameters.empty() || !begun_.insert(&call).second) return;
    open(unit, call);
    out_.free(unshard(unit));
    const auto later = std::ranges::lower_bound(block_calls_, call.end, {}, &ModuleCall::end);
    if (later != block_calls_.begin() && std::prev(later)->begin > root.begin) {
      gather(units_.at(std::prev(later)->module));
    }
  }

  void open(Unit& unit, const ModuleCall& call) {
    if (std::exchange(unit.in_backward, &call) == nullptr) open_.push_back(&unit);
  }

  // The whole gradient is always a new one, since the sum so far is kept as a shard.
  void hold(const Arrival& arrival) {
    Unit& unit = *owners_.at(arrival.parameter);
    unit.arrivals.push_back(&arrival);
    unit.gradients.push_back(
        arrival.is_new
            ? out_.bound(arrival.gradient.storage)
            : flat_buffer(out_, "fsdp::gradient", arrival.parameter->bytes(), *arrival.parameter));
  }

  void after_backward(Unit& unit) {
    unit.in_backward = nullptr;
    reshard(unit);
    out_.free(last_scattered_);
    if (unit.arrivals.empty()) return;
    Bytes shards;
    for (const Arrival* arrival : unit.arrivals) shards += shard_bytes(*arrival->parameter, world_);
    const Weight& like = *unit.arrivals[0]->parameter;
    last_scattered_ = flat_buffer(out_, "fsdp::chunk_cat", whole(shards), like);
    for (const NewStorage gradient : std::exchange(unit.gradients, {})) out_.free(gradient);
    NewStorage reduced =
        flat_buffer(out_, "fsdp::reduce_scatter", shards, like, {.stream = reduce_stream_});
    if (const double factor = widening_of(program_, like); factor != 1) {
      out_.free(std::exchange(reduced, flat_buffer(out_, "fsdp::to_dtype", shards.times(factor),
                                                   like, {.stream = reduce_stream_})));
    }
    reduced_.store(reduced, std::exchange(unit.arrivals, {}));
  }

  // A unit whose inputs need no gradient is not told that it is done until now.
  void finish_backward() {
    for (auto& [module, unit] : units_) {
      if (unit.in_backward != nullptr || !unit.arrivals.empty()) after_backward(unit);
    }
    out_.free(last_scattered_);
    for (auto& [module, unit] : units_) out_.free(std::exchange(unit.gathered, NewStorage::kNone));
    open_.clear();
    begun_.clear();
  }

  // False if its parameters are whole already.
  bool gather(Unit& unit) {
    if (unit.parameters.empty() || !unit.shards.empty()) return false;
    if (unit.gathered != NewStorage::kNone) return true;
    Bytes shards;
    for (const Weight* parameter : unit.parameters) shards += shard_bytes(*parameter, world_);
    unit.gathered = flat_buffer(out_, "fsdp::all_gather", whole(shards), *unit.parameters[0],
                                {.stream = gather_stream_});
    return true;
  }

  // Returns the buffer that was copied from, if any.
  NewStorage unshard(Unit& unit) {
    if (!gather(unit)) return NewStorage::kNone;
    for (const Weight* parameter : unit.parameters) {
      unit.shards.push_back(out_.bound(parameter->use.storage));
      out_.bind(parameter->use.storage,
                flat_buffer(out_, "fsdp::split_with_sizes_copy",
                            whole(shard_bytes(*parameter, world_)), *parameter));
    }
    return std::exchange(unit.gathered, NewStorage::kNone);
  }

  void reshard(Unit& unit) {
    for (size_t i = 0; i < unit.shards.size(); ++i) {
      out_.free(out_.bound(unit.parameters[i]->use.storage));
      out_.bind(unit.parameters[i]->use.storage, unit.shards[i]);
    }
    unit.shards.clear();
  }

  [[nodiscard]] Bytes whole(Bytes shard) const { return shard.times(static_cast<double>(world_)); }

  const Program& program_;
  TraceRewriter& out_;
  std::int64_t world_;
  std::map<StorageId, Bytes> sizes_;
  std::uint32_t gather_stream_, reduce_stream_;
  ReducedGradients reduced_{out_};
  std::map<std::uint32_t, Unit> units_;  // by module
  std::map<const Weight*, Unit*> owners_;
  std::vector<ModuleCall> root_calls_, block_calls_;
  std::map<int, Unit*> forward_ends_;
  std::vector<Unit*> open_;  // those that are in backward
  std::set<const ModuleCall*> begun_;
  NewStorage last_gathered_ = NewStorage::kNone;
  NewStorage last_scattered_ = NewStorage::kNone;
};

}  // namespace

void shard_fully(Change& change) {
  FullSharding sharding(change);
  sharding.run();
  change.describe(DoubtId::kFsdp,
                  fmt::format("one rank of {} under fully_shard, on the root and on blocks, "
                              "of which there are {}; the model is sharded before it goes "
                              "to the GPU, and the batch is that rank's{}",
                              change.asked.gpus(), sharding.blocks(),
                              change.program.trace().libraries().shards_in_fp32()
                                  ? "; under mixed precision, what is trained is kept in fp32"
                                  : ""));
}

}  // namespace vramcast
