#pragma once

#include <tsl/robin_map.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <string>
#include <unordered_map>

#include "tracer/recorder/chunk_stream.h"
#include "tracer/recorder/deferred_calls.h"

namespace vramcast {

// A trace being recorded: the numbers given to strings, values, storages, streams and threads.
class Recording {
 public:
  // Runs `action` on the open recording, under its lock. Does nothing if none is open. It is for
  // the tables: events that were added with later() may not be there yet.
  template <typename Action>
  static auto with(Action action) -> decltype(action(std::declval<Recording&>())) {
    if (Recording* recording = current()) {
      const std::lock_guard lock(recording->mutex_);
      return action(*recording);
    }
    return decltype(action(std::declval<Recording&>()))();
  }

  // Has `action(recording, operands)`, or `action(recording)`, run in its turn. This is how events
  // are added.
  template <typename Action>
  static void later(const EncodedOperands& operands, const Action& action) {
    Recording* recording = current();
    if (recording == nullptr) return;
    std::unique_lock lock(recording->waiting_mutex_);
    const size_t before = recording->waiting_.bytes();
    recording->waiting_.add(recording->calling_thread(), action, operands);
    const size_t after = recording->waiting_.bytes();
    lock.unlock();
    if (before < kBytesToWake && after >= kBytesToWake) recording->stream_.wake();
    if (after >= kMostWaitingBytes) recording->catch_up();
  }

  template <typename Action>
  static void later(const Action& action) {
    later({},
          [action](Recording& recording, const EncodedOperands& /*none*/) { action(recording); });
  }

  // As later(), for a rare action that cannot be copied, and so is waited for.
  template <typename Action>
  static void in_turn(const Action& action) {
    Recording* recording = current();
    if (recording == nullptr) return;
    later([&action](Recording& same) { action(same); });
    recording->catch_up();
  }

  static void open(const std::filesystem::path& path);
  static void flush();
  static void close();

  pb::Trace& chunk() { return stream_.chunk(); }

  // A new event of the thread whose call is being made.
  pb::Event& event() {
    settle_unclaimed(thread_);
    return event_before_settling();
  }
  pb::Event& event_before_settling();

  std::uint32_t string(std::string_view text);
  std::uint32_t stream(const void* handle);
  std::uint32_t pool(std::uint64_t first, std::uint64_t second);
  void fill(pb::Operands& operands, const EncodedOperands& encoded);
  void trim_values();  // between steps

  // 0 for memory that the allocator did not hand out.
  [[nodiscard]] std::uint32_t storage(const void* address) const;
  void add_storage(const void* address) { storages_[address] = ++storage_count_; }
  std::uint32_t remove_storage(const void* address);

  // The device reports all memory that changes hands, and the allocator, just before or after, its
  // own segments. What is left over by the thread's next other event was someone else's.
  void add_unclaimed(int device, std::int64_t bytes);
  void note_request();  // of the allocator, before its event
  void settle_all_unclaimed();
  std::int64_t external_bytes(int device) { return external_[device]; }

  std::set<std::string> approximated;
  bool hears_of_memory = true;
  std::vector<pb::Outcome::Peaks> peaks;
  std::uint32_t frame_count = 0;
  std::uint32_t operator_count = 0;
  std::uint32_t module_count = 0;
  // Those that Synchronize.later_events counts: so far, and when each CUDA event was recorded.
  std::uint32_t ordered_events = 0;
  std::unordered_map<const void*, std::uint32_t> ordered_at_event;
  std::unordered_map<const char*, std::uint32_t> kernel_names;
  std::unordered_map<std::uint64_t, std::uint32_t> convolutions_by_plan;
  std::map<std::string, std::uint32_t> convolutions;

 private:
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using Table = std::unordered_map<std::string, std::uint32_t, TextHash, std::equal_to<>>;

  using Words = std::vector<std::int64_t>;
  struct WordsHash {
    size_t operator()(std::span<const std::int64_t> words) const;
  };
  struct WordsEqual {
    using is_transparent = void;
    bool operator()(std::span<const std::int64_t> a, std::span<const std::int64_t> b) const {
      return std::ranges::equal(a, b);
    }
  };

  // Addresses are aligned, and the table goes by the low bits.
  struct AddressHash {
    size_t operator()(const void* address) const {
      return mixed(0, reinterpret_cast<std::uintptr_t>(address));
    }
  };
  using AddressTable = tsl::robin_map<const void*, std::uint32_t, AddressHash>;

  explicit Recording(const std::filesystem::path& path)
      : stream_(path, mutex_, [this] { catch_up(); }) {}
  static Recording* current();
  std::uint32_t calling_thread();  // under waiting_mutex_
  void catch_up();
  void settle_unclaimed(std::uint32_t thread);

  static constexpr size_t kBytesToWake = size_t{4} << 20U;
  static constexpr size_t kMostWaitingBytes = size_t{64} << 20U;

  std::mutex waiting_mutex_;
  DeferredCalls waiting_;
  std::uint32_t thread_count_ = 0;
  std::mutex catching_up_;
  DeferredCalls being_made_;

  std::mutex mutex_;
  std::uint32_t thread_ = 0;  // whose call is being made
  Table strings_;
  tsl::robin_map<Words, std::uint32_t, WordsHash, WordsEqual,
                 std::allocator<std::pair<Words, std::uint32_t>>, true>
      values_;
  std::uint32_t value_count_ = 0;
  size_t value_bytes_ = 0;
  AddressTable storages_;
  std::uint32_t storage_count_ = 0;
  AddressTable streams_{{nullptr, 0}};
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint32_t> pools_{{{0, 0}, 0}};
  struct Unclaimed {
    std::map<int, std::int64_t> by_device;
    std::int64_t since = 0;  // a count of requests
  };
  std::map<std::uint32_t, Unclaimed> unclaimed_;  // by thread
  std::int64_t requests_ = 0;
  std::map<int, std::int64_t> external_;
  std::uint32_t last_thread_ = 0;
  ChunkStream stream_;
};

// Adds what the preloaded library reports to the recording.
void observe_device();

}  // namespace vramcast
