#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <thread>

#include "proto/trace_writer.h"
#include "tracer/recorder/repeat_filter.h"

namespace vramcast {

// The chunk being filled, and a thread that writes it out several times a second. The traced
// program does not wait for compression, and one that is killed loses only its last moments.
class ChunkStream {
 public:
  // `guard` is the lock that callers hold while they use chunk(). `fill` is called without it,
  // ahead of each write.
  ChunkStream(const std::filesystem::path& path, std::mutex& guard, std::function<void()> fill);

  pb::Trace& chunk() { return current_->trace; }
  void start_values_anew(std::uint32_t first_id) { current_->values_start_anew = first_id; }

  // Call these without the lock.
  void wake() { wake_.notify_one(); }
  void flush();
  void stop();

 private:
  void write_periodically();

  std::mutex& guard_;
  std::function<void()> fill_;
  std::shared_ptr<Chunk> current_ = std::make_shared<Chunk>();
  bool stopping_ = false;
  std::condition_variable wake_;

  std::mutex writing_;
  RepeatFilter filter_;
  TraceWriter writer_;
  std::uint64_t written_ = 0;  // before compression
  std::thread thread_;
};

}  // namespace vramcast
