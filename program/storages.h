#pragma once

// What each storage is, and who holds it for how long. Views do not appear: a tensor here is a
// storage.

#include <optional>
#include <span>
#include <vector>

#include "program/program.h"

namespace vramcast {

struct StorageFacts {
  const pb::Tensor* shape = nullptr;  // none for a workspace
  const pb::Tensor* whole = nullptr;  // the first result of an operator that fills it
  int born = 0, freed = 0;
  int let_go = 0;            // by the program; from then on only autograd keeps it
  int last_use = 0;          // 0: nothing reads it
  int saved_until = 0;       // 0: autograd never saves it
  bool is_unpacked = false;  // a backward pass lets go of it
  bool is_operand = false;   // of any call, which a workspace never is
  bool is_gathered = false;  // a weight, as FSDP provides it to a call
  std::optional<pb::Role::Kind> role;
  std::uint32_t name = 0;                  // strings: of a parameter, a buffer or a state
  StorageId parameter = StorageId::kNone;  // of a gradient or a state
  // For autocast's copy of a weight, which its cache keeps: the events that made it.
  int cast_begin = 0, cast_end = 0;

  [[nodiscard]] bool is_weight() const {
    return role == pb::Role::PARAMETER || role == pb::Role::BUFFER;
  }
  [[nodiscard]] bool serves_as_weight() const { return is_weight() || is_gathered; }
  // The model's or the optimizer's, as opposed to a batch's.
  [[nodiscard]] bool is_state() const { return role && role != pb::Role::BATCH_INPUT; }
  [[nodiscard]] bool is_cached_cast() const { return cast_end != 0; }
};

class Storages {
 public:
  explicit Storages(const Program& program);

  // From 1.
  [[nodiscard]] const std::vector<StorageId>& ids() const { return ids_; }
  [[nodiscard]] const StorageFacts& operator[](StorageId id) const { return facts_[index_of(id)]; }
  [[nodiscard]] const StorageFacts& operator[](std::uint32_t id) const { return facts_[id]; }
  [[nodiscard]] std::span<const StorageId> born_between(int begin, int end) const;

 private:
  class Survey;

  std::vector<StorageFacts> facts_;
  std::vector<StorageId> ids_;
};

}  // namespace vramcast
