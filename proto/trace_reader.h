#pragma once

#include <google/protobuf/arena.h>

#include <filesystem>
#include <memory>

#include "base/bytes.h"
#include "proto/trace.pb.h"
#include "proto/trace_file.h"

namespace vramcast {

// A trace that is being put together in memory.
class TraceDraft {
 public:
  TraceDraft();

  pb::Trace& operator*() { return *trace_; }
  pb::Trace* operator->() { return trace_; }
  const pb::Trace& operator*() const { return *trace_; }

  // Decoded messages are many times the size of their encoding, and a damaged file can be all
  // empty messages.
  static constexpr Bytes kLargest = mebibytes(6144);
  [[nodiscard]] bool is_too_large() const;

 private:
  std::unique_ptr<google::protobuf::Arena> arena_;
  pb::Trace* trace_;
};

// A whole trace in memory. It has passed the validator, so its indices need no further checks.
class LoadedTrace {
 public:
  // Throws InputError, naming what is wrong with the file.
  explicit LoadedTrace(const std::filesystem::path& path);
  // The same, for a file called `name` that is open already.
  LoadedTrace(const ReadBytes& read, const std::string& name) { load(read, name); }
  // The same, for what an importer made of the file called `name`.
  LoadedTrace(TraceDraft draft, const std::string& name);

  const pb::Trace& operator*() const { return *draft_; }
  const pb::Trace* operator->() const { return &*draft_; }

  // To add to it.
  TraceDraft release() && { return std::move(draft_); }

 private:
  void load(const ReadBytes& read, const std::string& name);

  TraceDraft draft_;
};

}  // namespace vramcast
