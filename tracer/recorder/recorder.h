#pragma once

// The recorder's C interface. The probe, compiled on the user's machine against the user's PyTorch,
// reaches protobuf only through this. Nothing here throws, and any thread may call. Events are
// dropped before `open`, after `close`, and in a forked child.

#include <cstddef>
#include <cstdint>

namespace vramcast {

// Values are encoded as words: a tag, then what its comment lists.
enum ValueTag : std::int64_t {
  kNoneTag,
  kIntegerTag,  // the integer
  kRealTag,     // the bits of a double
  kBooleanTag,  // 0 or 1
  kTextTag,     // a string id
  kListTag,     // a count, then that many values
  // type (a string id), element bytes, offset, requires_grad, device or -1, rank, sizes, strides
  kTensorTag,
};

struct EncodedOperands {
  const std::int64_t* words;
  size_t word_count;
  const void* const* storages;  // for each tensor, where its storage starts, or null
  size_t storage_count;
};

struct ParameterDescription {
  const char* name;
  bool written;
};

struct OperatorDescription {
  const char* name;
  const char* overload;
  int kind;
  const ParameterDescription* parameters;
  size_t parameter_count;
  const char* const* tags;
  size_t tag_count;
  bool returns_view;
  bool autocast;
};

struct OperatorCall {
  std::uint32_t op;
  std::uint32_t stack;
  bool grad_enabled;
  bool is_redirected;
  std::uint32_t autocast_type;
  std::int64_t sequence;  // negative: none
  std::uint32_t node;     // 0: none
  std::uint32_t edges;    // each is two further words after the arguments: a node, and its input
};

struct MemoryRequest {
  const void* address;  // null: the request failed
  std::int64_t bytes;
  const void* stream;
  std::uint32_t pool;
  int device;
};

enum class KeeperKind { kVariable, kException, kCollector };

struct KeeperDescription {
  const void* address;
  KeeperKind kind;
  std::uint32_t path;
  std::uint32_t line;
  std::int64_t viewed_bytes;
  bool is_between_calls;
};

// The probe's copies of trace.proto's enums. recorder.cpp asserts that they agree.
enum class Phase { kSetup, kInput, kForward, kBackward, kAfterBackward, kOptimizer, kValidation };
enum class RoleKind { kParameter, kBuffer, kGradient, kOptimizerState, kBatchInput };
enum class OperatorKind { kDispatched, kBackwardNode, kScope };
enum class PoolAction {
  kBeginUse,
  kEndUse,
  kRelease,
  kRetain,
  kLend,
  kStopLending,
  kNeverSplit,
  kOwnAllocator
};

}  // namespace vramcast

#pragma GCC visibility push(default)
extern "C" {

// Goes on with the trace that the launcher began. Returns null, or why it could not.
const char* vramcast_open(const char* path, const char* pytorch, const char* cuda,
                          std::int64_t cudnn, const char* python);
// `ending` names a value of Outcome.Ending.
void vramcast_close(const char* ending, const char* error);
// PyTorch's own counters, for each device that was used.
void vramcast_peaks(int device, std::int64_t allocated, std::int64_t reserved);
// Of the real device that was used most: its name, and its memory in use outside the allocator.
void vramcast_set_real_device(int device, const char* name, std::int64_t outside_bytes);
void vramcast_note_counts_exchanged();
void vramcast_set_world(int world, int node_ranks, int rank);
void vramcast_set_setting(const char* name, const char* value);
void vramcast_set_inferred_batch(std::int64_t batch);

// These fill in trace.proto's Coverage.
void vramcast_passed_over(std::int64_t steps, std::int64_t piled_bytes, bool has_passed_over);
void vramcast_leap(std::uint32_t after, std::int64_t steps);
void vramcast_unseen(const char* what);
void vramcast_tail(const char* source, std::int64_t seen, std::int64_t unseen, std::int64_t count,
                   const std::int64_t* largest);
void vramcast_collected(std::int64_t bytes);
void vramcast_card_question(const char* source, bool is_users, bool is_of_model);

// And these its Libraries.
void vramcast_switch(const char* name, const char* edit, const char* lacks, bool is_made,
                     std::int64_t value);
void vramcast_stand_in(const char* what);
void vramcast_made_up_read(const char* source);
void vramcast_shards_in_fp32();
void vramcast_has_ranks_by_flag();

void vramcast_source_file(const char* name, std::uint32_t crc32);

// Each returns an id for use in events. Only strings and pools are looked up before being added.
std::uint32_t vramcast_string(const char* text, size_t length);
std::uint32_t vramcast_pool(std::uint64_t first, std::uint64_t second);
std::uint32_t vramcast_frame(std::uint32_t caller, std::uint32_t file, std::uint32_t function,
                             int line, int origin);
std::uint32_t vramcast_operator(const vramcast::OperatorDescription* description);
std::uint32_t vramcast_module(const char* path, const char* class_name, std::uint32_t parent,
                              std::uint32_t built_at, bool checkpoints);

void vramcast_phase(vramcast::Phase phase);
void vramcast_step_end(std::uint32_t step);
void vramcast_planned_call(std::uint32_t parts);
// An optimizer was built, or else its parameters were updated. The name is UTF-8.
void vramcast_optimizer(const char* name, bool is_used);

void vramcast_allocate(const vramcast::MemoryRequest* request);
void vramcast_free(const void* address);
void vramcast_segment(int device, std::uint64_t address, std::int64_t change);
void vramcast_stream_use(const void* address, const void* stream);
void vramcast_empty_cache(std::uint32_t pool);
void vramcast_pool_change(vramcast::PoolAction action, std::uint32_t pool);
void vramcast_memory_fraction(int device, double fraction);
void vramcast_allocator_settings(const char* settings);

void vramcast_operator_begin(const vramcast::OperatorCall* call,
                             const vramcast::EncodedOperands* arguments);
void vramcast_operator_end(const vramcast::EncodedOperands* results);
void vramcast_module_begin(std::uint32_t module, bool training,
                           const vramcast::EncodedOperands* arguments);
void vramcast_module_end(const vramcast::EncodedOperands* results);
void vramcast_role(vramcast::RoleKind kind, std::uint32_t name, int batch_dimension,
                   const vramcast::EncodedOperands* tensors);

void vramcast_saved(const vramcast::EncodedOperands* tensor, std::uint32_t save);
void vramcast_saved_released(const void* address, std::uint32_t save);
void vramcast_unheld(const void* address);
void vramcast_keeper(const vramcast::KeeperDescription* keeper);

void vramcast_guess(std::uint32_t op, std::uint32_t stack, double value, bool decides_shape);
// An operator that --compute could not compute.
void vramcast_approximated(const char* name);
}
#pragma GCC visibility pop
