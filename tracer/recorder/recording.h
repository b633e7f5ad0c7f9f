#pragma once

#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>

#include "tracer/recorder/chunk_stream.h"
#include "tracer/recorder/recorder.h"

namespace vramcast {

// A trace being recorded: the numbers given to strings, values, storages, streams and threads.
class Recording {
 public:
  // Runs `action` on the open recording, under its lock. Does nothing if none is open.
  template <typename Action>
  static auto with(Action action) -> decltype(action(std::declval<Recording&>())) {
    if (Recording* recording = current()) {
      const std::lock_guard lock(recording->mutex_);
      return action(*recording);
    }
    return decltype(action(std::declval<Recording&>()))();
  }

  static void open(const std::filesystem::path& path);
  static void flush();
  static void close();

  pb::Trace& chunk() { return stream_.chunk(); }

  // A new event of the calling thread.
  pb::Event& event() {
    settle_unclaimed();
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
  void settle_unclaimed();
  std::int64_t external_bytes(int device) { return external_[device]; }

  std::set<std::string> approximated;
  bool hears_of_memory = true;
  std::vector<pb::Outcome::Peaks> peaks;
  std::uint32_t frame_count = 0;
  std::uint32_t operator_count = 0;
  std::uint32_t module_count = 0;
  std::unordered_map<const char*, std::uint32_t> kernel_names;
  std::unordered_map<std::uint64_t, std::uint32_t> convolutions_by_plan;
  std::map<std::string, std::uint32_t> convolutions;

 private:
  struct TextHash : std::hash<std::string_view> {
    using is_transparent = void;
  };
  using Table = std::unordered_map<std::string, std::uint32_t, TextHash, std::equal_to<>>;

  explicit Recording(const std::filesystem::path& path) : stream_(path, mutex_) {}
  static Recording* current();
  std::uint32_t thread_number();

  std::mutex mutex_;
  Table strings_;
  Table values_;
  std::uint32_t value_count_ = 0;
  size_t value_bytes_ = 0;
  std::unordered_map<const void*, std::uint32_t> storages_;
  std::uint32_t storage_count_ = 0;
  std::unordered_map<const void*, std::uint32_t> streams_{{nullptr, 0}};
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::uint32_t> pools_{{{0, 0}, 0}};
  std::vector<std::map<int, std::int64_t>> unclaimed_;  // by thread and device
  std::map<int, std::int64_t> external_;
  std::uint32_t last_thread_ = 0;
  ChunkStream stream_;
};

// Adds what the preloaded library reports to the recording.
void observe_device();

}  // namespace vramcast
