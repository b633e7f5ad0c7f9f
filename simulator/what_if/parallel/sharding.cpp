#include "simulator/what_if/parallel/sharding.h"

#include <algorithm>

#include "base/input_error.h"
#include "simulator/what_if/change.h"
#include "simulator/what_if/module_names.h"

namespace vramcast {
namespace {

// By path. One that is never seen to be called, as in compiled code, is left to the root.
std::map<std::string, std::uint32_t> blocks_of(const pb::Trace& trace, std::uint32_t root,
                                               const std::set<std::uint32_t>& called) {
  const std::vector<bool> containers = module_tree_of(trace).containers();
  std::map<std::string, std::uint32_t> blocks;
  std::set<std::uint32_t> above_blocks = {root};
  for (auto id = root + 1; id < containers.size(); ++id) {
    const pb::Module& module = entry(trace.modules(), id);
    if (!above_blocks.contains(module.parent())) continue;
    if (!containers[module.parent()]) {
      above_blocks.insert(id);
    } else if (called.contains(id)) {
      blocks[module.path()] = id;
    }
  }
  return blocks;
}

std::uint32_t owner_of(std::string path, const std::map<std::string, std::uint32_t>& blocks,
                       std::uint32_t root) {
  for (size_t dot = path.rfind('.'); dot != std::string::npos; dot = path.rfind('.')) {
    path.resize(dot);
    if (const auto block = blocks.find(path); block != blocks.end()) return block->second;
  }
  return root;
}

Bytes first_rows(const pb::Tensor& tensor, std::int64_t world) {
  const std::int64_t rows = tensor.sizes().empty() ? 1 : std::max<std::int64_t>(tensor.sizes(0), 1);
  return Bytes(element_count(tensor) / rows * ((rows + world - 1) / world))
      .times(tensor.element_bytes());
}

}  // namespace

std::vector<ShardedUnit> sharded_units(const Program& program) {
  std::set<std::uint32_t> called;
  for (const ModuleCall& call : program.module_calls()) {
    if (call.phase != pb::BACKWARD) called.insert(call.module);
  }
  std::vector<ShardedUnit> units;
  for (const Model& model : program.models().trained()) {
    const auto blocks = blocks_of(program.trace(), model.root, called);
    std::map<std::uint32_t, Weights> owned = {{model.root, {}}};
    for (const Weight* parameter : model.parameters) {
      owned[owner_of(parameter->name, blocks, model.root)].push_back(parameter);
    }
    for (auto& [module, parameters] : owned) {
      units.push_back({module, module == model.root, std::move(parameters)});
    }
  }
  return units;
}

Bytes shard_bytes(const Weight& parameter, std::int64_t world) {
  return first_rows(*parameter.use.tensor, world);
}

double widening_of(const Program& program, const Weight& parameter) {
  const pb::Tensor& tensor = *parameter.use.tensor;
  const bool widens = program.trace().libraries().shards_in_fp32() && tensor.requires_grad() &&
                      tensor.element_bytes() == 2;
  return widens ? 2 : 1;
}

std::map<StorageId, Bytes> sharded_storages(const Program& program, std::int64_t world) {
  std::map<StorageId, Bytes> sharded;
  std::map<Bytes, Bytes> by_size;
  for (const Model& model : program.models().trained()) {
    for (const Weight* parameter : model.parameters) {
      const Bytes shard = shard_bytes(*parameter, world).times(widening_of(program, *parameter));
      if (!sharded.emplace(parameter->use.storage, shard).second) {
        throw BeyondRewriting(
            "--parallel fsdp is not modelled for {}, which shares its storage with another "
            "parameter",
            parameter->name);
      }
      by_size[parameter->bytes()] = std::max(by_size[parameter->bytes()], shard);
    }
  }

  // State may be of another type than its parameter, and may be made at any time.
  for (const Declaration& one : program.declarations()) {
    const Weight state = {.use = one.tensor};
    if (one.kind == pb::Role::OPTIMIZER_STATE && sharded.contains(one.parameter.storage) &&
        std::ranges::equal(state.use.tensor->sizes(), one.parameter.tensor->sizes()) &&
        program.allocation(state.use.storage).bytes == state.bytes()) {
      const bool is_alike = state.use.tensor->type() == one.parameter.tensor->type();
      sharded.emplace(state.use.storage,
                      is_alike ? sharded.at(one.parameter.storage) : shard_bytes(state, world));
    }
  }

  std::set<StorageId> gradients;
  for (const Arrival& arrival : program.backward().arrivals())
    gradients.insert(arrival.gradient.storage);
  for (std::uint32_t id = 1; id < program.allocations().size(); ++id) {
    const Allocation& allocation = program.allocations()[id];
    const Place& place = program.place(allocation.event);
    const StorageId like{program.trace().events(allocation.event).allocate().like()};
    const bool is_left_by_repeats = place.call == CallId::kNone && gradients.contains(like);
    const auto shard = by_size.find(allocation.bytes);
    if (shard != by_size.end() &&
        (place.phase == pb::OPTIMIZER || place.phase == pb::AFTER_BACKWARD || is_left_by_repeats)) {
      sharded.emplace(StorageId{id}, shard->second);
    }
  }
  return sharded;
}

}  // namespace vramcast
