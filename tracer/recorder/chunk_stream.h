#pragma once

#include <condition_variable>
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
  // `guard` is the lock that callers hold while they use chunk().
  ChunkStream(const std::filesystem::path& path, std::mutex& guard);

  pb::Trace& chunk() { return current_->trace; }
  void start_values_anew(std::uint32_t first_id) { current_->values_start_anew = first_id; }
  pb::Event& add_event();

  // Call these without the lock.
  void flush();
  void stop();

 private:
  void write_periodically();

  std::mutex& guard_;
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
