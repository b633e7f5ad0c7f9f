#include "exporters/snapshot/snapshot_export.h"

#include <fmt/core.h>

#include <array>
#include <map>

#include "exporters/snapshot/pickle_writer.h"
#include "proto/trace_summary.h"

namespace vramcast {
namespace {

using Kind = AllocatorAction::Kind;

constexpr std::array kActionNames = {
    "alloc",        "free_requested", "free_completed", "segment_alloc",
    "segment_free", "segment_map",    "segment_unmap",  "oom"};

const char* state_name(Block::State state) {
  if (state == Block::State::kAllocated) return "active_allocated";
  return state == Block::State::kDelayed ? "active_pending_free" : "inactive";
}

// A snapshot has no entry for a memory fraction that the program set, so the lowest joins these.
std::string settings_of(const pb::Trace& trace) {
  const std::string text = traced_allocator_settings(trace.provenance());
  double fraction = 1;
  for (const pb::Event& event : trace.events()) {
    if (event.has_memory_fraction()) fraction = std::min(fraction, event.memory_fraction());
    if (event.has_device_fraction())
      fraction = std::min(fraction, event.device_fraction().fraction());
  }
  return fraction < 1 ? fmt::format("{}{}per_process_memory_fraction:{}", text,
                                    text.empty() ? "" : ",", fraction)
                      : text;
}

class SnapshotWriter {
 public:
  SnapshotWriter(const Program& program, const ReplayLog& log,
                 const std::function<void(std::string_view)>& write)
      : program_(program),
        trace_(program.trace()),
        log_(log),
        out_(write),
        live_(log.layouts.size()) {}

  void run() {
    find_times();
    out_.begin_dictionary();
    out_.text("device_traces");
    out_.begin_list();
    for (size_t device = 0; device < live_.size(); ++device) {
      write_history(device);
      out_.append();
    }
    out_.text("segments");
    out_.begin_list();
    for (size_t device = 0; device < live_.size(); ++device) {
      for (const SegmentLayout& segment : log_.layouts[device]) write_segment(device, segment);
    }
    out_.text("allocator_settings");
    out_.begin_dictionary();
    field("PYTORCH_CUDA_ALLOC_CONF", settings_of(trace_));
    out_.end_dictionary();
    if (summarize(trace_).unseen_start) field("unseen_start", std::int64_t{1});
    out_.end_dictionary();
    out_.finish();
  }

 private:
  struct Live {
    Bytes requested;
    int event = 0;
  };

  void field(const char* key, std::int64_t value) {
    out_.text(key);
    out_.integer(value);
  }
  void field(const char* key, Bytes value) { field(key, value.count()); }
  void field(const char* key, std::string_view value) {
    out_.text(key);
    out_.text(value);
  }

  // Where a trace has no clock, the number of the event keeps the devices in step.
  void find_times() {
    for (int i = 0; i < trace_.events_size(); ++i) {
      if (trace_.events(i).has_clock()) clock_[i] = trace_.events(i).clock() / 1000;
    }
  }
  [[nodiscard]] std::int64_t time_of(int event) const {
    if (clock_.empty()) return event;
    const auto next = clock_.upper_bound(event);
    return next == clock_.begin() ? 0 : std::prev(next)->second;
  }

  void write_history(size_t device) {
    out_.begin_list();
    for (const LoggedAction& logged : log_.actions) {
      if (logged.device != device) continue;
      const AllocatorAction& action = logged.action;
      Live block = {action.size, logged.event};
      if (action.kind == Kind::kAllocate)
        live_[device][action.address] = {logged.requested, logged.event};
      if (action.kind <= Kind::kFreeCompleted) block = live_[device][action.address];
      if (action.kind == Kind::kFreeCompleted) live_[device].erase(action.address);
      if (logged.is_inherited) continue;

      out_.begin_dictionary();
      field("action", kActionNames.at(static_cast<size_t>(action.kind)));
      if (action.kind == Kind::kOutOfMemory) {
        field("device_free", device_free(logged));
      } else {
        field("addr", action.address);
      }
      field("size", block.requested);
      write_arena(action.arena, "pool_id");
      field("time_us", time_of(logged.event));
      write_frames(block.event);
      out_.end_dictionary();
      out_.append();
    }
  }

  [[nodiscard]] Bytes device_free(const LoggedAction& failure) const {
    if (trace_.provenance().source() == pb::Provenance::TRACED)
      return std::max(failure.device_free, Bytes());
    return Bytes(trace_.events(failure.event).failed_allocation().device_free_bytes());
  }

  void write_arena(Arena arena, const char* pool_key) {
    field("stream", static_cast<std::int64_t>(arena.stream));
    out_.text(pool_key);
    out_.pair(0, static_cast<std::int64_t>(arena.pool));
  }

  void write_segment(size_t device, const SegmentLayout& segment) {
    out_.begin_dictionary();
    field("device", static_cast<std::int64_t>(device));
    field("address", segment.address);
    field("total_size", segment.size);
    write_arena(segment.arena, "segment_pool_id");
    field("segment_type", segment.is_small ? "small" : "large");
    out_.text("is_expandable");
    out_.boolean(segment.is_expandable);
    write_frames(std::nullopt);
    Bytes allocated;
    Bytes active;
    Bytes requested;
    out_.text("blocks");
    out_.begin_list();
    for (const BlockLayout& block : segment.blocks) {
      const bool is_active = block.state != Block::State::kFree;
      const Live live = is_active ? live_[device][block.address] : Live();
      if (is_active) active += block.size;
      if (block.state == Block::State::kAllocated) allocated += block.size;
      requested += live.requested;
      out_.begin_dictionary();
      field("address", block.address);
      field("size", block.size);
      field("requested_size", live.requested);
      field("state", state_name(block.state));
      write_frames(is_active ? std::optional(live.event) : std::nullopt);
      out_.end_dictionary();
      out_.append();
    }
    field("allocated_size", allocated);
    field("active_size", active);
    field("requested_size", requested);
    out_.end_dictionary();
    out_.append();
  }

  // Innermost first. The operator is shown as a frame of PyTorch's C++ would be.
  void write_frames(std::optional<int> event) {
    const Origin origin = event ? program_.origin(*event) : Origin();
    out_.text("frames");
    const auto [known, is_new] = stacks_.try_emplace({origin.op, origin.stack});
    if (!is_new) return out_.recall(known->second);
    out_.begin_list();
    known->second = out_.remember();
    if (origin.op != nullptr) write_frame("??", origin.op->name(), 0);
    // The limit keeps a damaged trace's stacks from costing the square of their depth.
    constexpr int kMostFrames = 1000;
    std::uint32_t id = origin.stack;
    for (int depth = 0; id != 0 && depth < kMostFrames; ++depth) {
      const pb::Frame& frame = entry(trace_.frames(), id);
      if (const auto written = frames_.find(id); written != frames_.end()) {
        out_.recall(written->second);
        out_.append();
      } else {
        frames_[id] =
            write_frame(file_of(frame), entry(trace_.strings(), frame.function()), frame.line());
      }
      id = frame.caller();
    }
  }

  // A trace names a library's file from its package on, and a reader tells it by its folder.
  [[nodiscard]] std::string file_of(const pb::Frame& frame) const {
    const std::string& file = entry(trace_.strings(), frame.file());
    const bool is_short =
        trace_.provenance().source() == pb::Provenance::TRACED && frame.origin() != pb::Frame::USER;
    return is_short ? "site-packages/" + file : file;
  }

  std::uint32_t write_frame(std::string_view file, std::string_view function, int line) {
    out_.begin_dictionary();
    field("name", function);
    field("filename", file);
    field("line", std::int64_t{line});
    out_.end_dictionary();
    const std::uint32_t number = out_.remember();
    out_.append();
    return number;
  }

  const Program& program_;
  const pb::Trace& trace_;
  const ReplayLog& log_;
  PickleWriter out_;
  std::vector<std::map<std::int64_t, Live>> live_;  // by device and address
  std::map<int, std::int64_t> clock_;               // microseconds, by event
  std::map<std::pair<const pb::Operator*, std::uint32_t>, std::uint32_t> stacks_;
  std::map<std::uint32_t, std::uint32_t> frames_;
};

}  // namespace

void export_snapshot(const Program& program, const ReplayLog& log,
                     const std::function<void(std::string_view)>& write) {
  SnapshotWriter(program, log, write).run();
}

}  // namespace vramcast
