#pragma once

// Copies a trace's events as a program with CUDA graphs would run them: eagerly, on the side stream
// of a warm-up, or into a capture.

#include <map>
#include <set>
#include <string>

#include "simulator/what_if/graphs/capture_masks.h"

namespace vramcast {

enum class GraphId : std::uint64_t {};

// What the captured code does that a graph cannot hold.
struct CaptureBreaks {
  std::map<std::string, std::string> operators;  // by source line
  bool shapes_depend_on_data = false;
};

class GraphWriter {
 public:
  GraphWriter(const Program& program, TraceRewriter& out) : program_(program), out_(out) {}

  // The program cannot free what is pinned, since a graph still has its address.
  void copy(int event);
  void copy(int first, int end);
  void pin(NewStorage storage) { pinned_.insert(storage); }
  [[nodiscard]] bool is_pinned(NewStorage storage) const { return pinned_.contains(storage); }

  // For an event that a replay stands for. Only its effect on the eager program remains.
  void pass_over(int event);

  // As large as `original`, wherever allocations now go.
  NewStorage make_like(std::string_view op, NewStorage original);

  // For the warm-ups and captures that follow.
  void take_side_stream() { side_stream_ = out_.unused_stream(); }
  void begin_warm_up();
  void end_warm_up();

  // As torch.cuda.graph does, it first empties the cache.
  GraphId begin_capture(std::uint32_t pool);
  // Returns what was allocated in the capture and is still alive.
  std::vector<NewStorage> end_capture();
  void replay(GraphId graph);

  [[nodiscard]] const CaptureBreaks& breaks() const { return breaks_; }
  [[nodiscard]] bool writes_masks() const { return masks_.are_written(); }
  [[nodiscard]] std::int64_t pools() const { return std::ssize(pools_); }

 private:
  void place(NewStorage storage);
  void note_break(int event);
  void wait(std::uint32_t waiting, std::uint32_t awaited);
  void add_capture(pb::Capture::Action action, std::uint32_t stream, GraphId graph);
  void add_pool(pb::PoolChange::Action action);

  const Program& program_;
  TraceRewriter& out_;
  std::uint32_t side_stream_ = 0;
  std::uint32_t stream_ = 0;  // in place of the default one
  std::uint32_t pool_ = 0;    // not 0 during a capture
  std::uint64_t graphs_ = 0;
  std::set<std::uint32_t> pools_;
  std::vector<NewStorage> captured_;
  NewStorage generator_state_ = NewStorage::kNone;
  std::set<NewStorage> pinned_;
  CaptureBreaks breaks_;
  CaptureMasks masks_{program_, out_};
};

// The sizes of the tensors that a module is called with. Each set of them needs its own graph.
std::vector<std::int64_t> shapes_of(const Program& program, const ModuleCall& call);

}  // namespace vramcast
