#pragma once

// How fully_shard divides a model: into units that are gathered one at a time, and each parameter
// into rows, of which the first rank has the most.

#include <map>

#include "program/backward.h"

namespace vramcast {

struct ShardedUnit {
  std::uint32_t module = 0;
  bool is_root = false;
  Weights parameters;
};

// For each model, the root and then its blocks: the members of its outermost containers.
std::vector<ShardedUnit> sharded_units(const Program& program);

// Every rank's is padded to this.
Bytes shard_bytes(const Weight& parameter, std::int64_t world);

// How many times larger its shard is kept than it is gathered.
double widening_of(const Program& program, const Weight& parameter);

// The new sizes of parameters, and of what the optimizer makes in their shape.
std::map<StorageId, Bytes> sharded_storages(const Program& program, std::int64_t world);

}  // namespace vramcast
