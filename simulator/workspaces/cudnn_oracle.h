#pragma once

#include <condition_variable>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "proto/workspace_query.pb.h"

namespace vramcast {

// Answers from the cache on disk, or else from the real cuDNN in a process of its own. Threads
// can share it, and each that asks at one time gets a process.
class CudnnOracle {
 public:
  // Uses $VRAMCAST_CUDNN, or the cuDNN that PyTorch brought into this installation's environment.
  // Never a library that a trace names.
  CudnnOracle();
  CudnnOracle(const CudnnOracle&) = delete;
  CudnnOracle& operator=(const CudnnOracle&) = delete;
  ~CudnnOracle();

  // Nothing if the answer is not cached and there is no cuDNN that works.
  std::optional<pb::WorkspaceAnswer> ask(const pb::WorkspaceQuestion& question);

 private:
  class Server;

  std::optional<pb::WorkspaceAnswer> ask_cache(const pb::WorkspaceQuestion& question);
  std::optional<pb::WorkspaceAnswer> ask_server(const pb::WorkspaceQuestion& question);

  std::optional<std::filesystem::path> library_;
  std::string library_stamp_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::unique_ptr<Server>> idle_;
  int busy_ = 0;
  int failures_ = 0;
};

}  // namespace vramcast
