#pragma once

// Writes a new trace from an old one, event by event. The new one starts with the old one's tables.
//
// Each old storage is bound to a new one: the latest copy of its allocation, unless bind() says
// otherwise. So a stretch of events can be copied again, as for a recomputation or another pass.

#include <map>
#include <optional>
#include <unordered_map>

#include "program/program.h"
#include "proto/trace_reader.h"

namespace vramcast {

enum class NewStorage : std::uint32_t { kNone = 0 };

struct NewTensor {
  pb::Tensor shape;
  NewStorage storage = NewStorage::kNone;
};

// Of a free, an unheld or a saved_released; nothing for other events.
std::optional<StorageId> storage_let_go(const pb::Event& event);

class TraceRewriter {
 public:
  explicit TraceRewriter(const Program& source);

  // Adds an old event, about the storages that its own are bound to, and returns it for editing.
  // Left out, and returned as a scratch message, are thread switches, segments, and events about a
  // single storage that is not alive.
  pb::Event& copy(int event);
  void copy(int first, int end);

  // Copies go to the thread that they had, or else to the one that is pinned. Other events go to
  // the thread of the last event.
  void pin_thread(std::optional<std::uint32_t> thread);
  [[nodiscard]] std::uint32_t thread_of(int event) const { return threads_[event]; }
  [[nodiscard]] std::uint32_t unused_thread() { return ++last_thread_; }
  [[nodiscard]] std::uint32_t unused_stream() { return ++last_stream_; }
  [[nodiscard]] std::uint32_t unused_pool() { return ++last_pool_; }
  [[nodiscard]] std::uint32_t unused_save() { return ++last_save_; }

  [[nodiscard]] NewStorage bound(StorageId old) const { return bindings_[index_of(old)]; }
  void bind(StorageId old, NewStorage storage) { bindings_[index_of(old)] = storage; }
  [[nodiscard]] NewTensor bound(const TensorUse& old) const {
    return {*old.tensor, bound(old.storage)};
  }
  // The old storage that an Allocate event made.
  [[nodiscard]] StorageId made_by(int event) const { return made_by_[event]; }

  // It goes where `like` is, and follows a size as `like` does unless operators show how.
  NewStorage allocate(Bytes bytes, NewStorage like);
  void free(NewStorage storage);  // if it is alive
  [[nodiscard]] bool is_alive(NewStorage storage) const {
    return alive_[static_cast<size_t>(storage)];
  }
  pb::Allocate& request_of(NewStorage storage) { return *requests_[static_cast<size_t>(storage)]; }

  // For anything but an allocation or a free.
  pb::Event& add();
  void begin_operator(std::string_view name, std::span<const NewTensor> arguments,
                      pb::Operator::Kind kind = pb::Operator::DISPATCHED);
  void launch(std::string_view kernel, std::uint32_t stream = 0);
  void end_operator(std::span<const NewTensor> results);

  // A whole operator with one kernel. One makes a compact tensor, placed as allocate() places it;
  // the other writes to its first argument.
  NewTensor compute(std::string_view name, std::span<const NewTensor> arguments,
                    const pb::Tensor& result, NewStorage like);
  void update(std::string_view name, std::span<const NewTensor> arguments);

  void declare(pb::Role::Kind kind, const NewTensor& tensor, const NewTensor& parameter,
               std::string_view name = {});

  // Each gives the same id for the same thing that was added here.
  std::uint32_t string(std::string_view text);
  std::uint32_t values(const pb::Values& values);
  std::uint32_t operator_named(std::string_view name, pb::Operator::Kind kind);
  std::uint32_t convolution(const pb::ConvolutionProblem& problem);
  pb::Operands operands(std::span<const NewTensor> tensors);

  pb::Trace& trace() { return *draft_; }
  [[nodiscard]] bool has_new_convolutions() const { return !convolutions_.empty(); }

  // Throws InputError if the result is not a valid trace.
  LoadedTrace finish() &&;

 private:
  [[nodiscard]] std::uint32_t mapped(std::uint32_t old) const {
    return static_cast<std::uint32_t>(bindings_[old]);
  }
  void map(pb::Operands& operands) const;
  void switch_to(std::uint32_t thread);
  NewStorage note_allocation(pb::Allocate& request);

  const Program& program_;
  const pb::Trace& source_;
  TraceDraft draft_;
  pb::Event scratch_;
  std::vector<std::uint32_t> threads_;   // by old event
  std::vector<StorageId> made_by_;       // by old event
  std::vector<NewStorage> bindings_;     // by old storage
  std::vector<pb::Allocate*> requests_;  // by new storage
  std::vector<bool> alive_{false};       // by new storage
  std::optional<std::uint32_t> pinned_;
  std::uint32_t thread_ = 0;
  std::uint32_t last_thread_ = 0, last_stream_ = 0, last_pool_ = 0, last_save_ = 0;
  std::map<std::string, std::uint32_t, std::less<>> strings_, operators_;
  std::unordered_map<std::string, std::uint32_t> values_, convolutions_;
};

}  // namespace vramcast
