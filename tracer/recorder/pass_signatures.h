#pragma once

#include <unordered_map>
#include <vector>

#include "proto/trace.pb.h"

namespace vramcast {

inline std::uint64_t mixed(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ (hash >> 29U);
}

// What a pass through the model did. Numbers that change from step to step, such as learning
// rates, are no part of it, and neither is the way in which its threads took turns.
struct Signature {
  std::uint64_t operators = 0;
  std::uint64_t shapes = 0;  // the operators with their shapes, and the sizes allocated
};

// Follows the events of a recording, to tell where passes end and what each one did.
class PassSignatures {
 public:
  void add_values(const pb::Values& values);
  void follow(const pb::Event& event);

  // Whether a pass ends ahead of this event: it calls the model again with nothing of the last
  // call left open, as validation, accumulation and generation do.
  [[nodiscard]] bool begins_pass(const pb::Event& event) const;
  [[nodiscard]] bool is_at_rest() const { return open_scopes_ == 0; }

  // Of the events since the last call.
  Signature take();

  // Tells apart the places at which storages are made. For the event just followed.
  [[nodiscard]] std::uint64_t site(const pb::Allocate& request) const;

  [[nodiscard]] std::uint32_t thread() const { return thread_; }

 private:
  struct Thread {
    Signature signature;
    std::vector<std::uint64_t> calls{0};
  };

  std::vector<std::uint64_t> shapes_{0};  // by values id
  std::unordered_map<std::uint32_t, Thread> threads_;
  std::uint32_t thread_ = 0;
  std::int64_t open_scopes_ = 0;
  std::int64_t saved_ = 0;
  std::vector<std::uint32_t> roots_;
};

}  // namespace vramcast
