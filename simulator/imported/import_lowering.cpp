#include "simulator/imported/import_lowering.h"

#include <set>
#include <unordered_map>

#include "simulator/replay/program_builder.h"

namespace vramcast {
namespace {

using Kind = Instruction::Kind;

class ImportLowering {
 public:
  explicit ImportLowering(const Program& program)
      : program_(program),
        trace_(program.trace()),
        flushes_(recorded_flushes(trace_)),
        is_inherited_(program.allocations().size()),
        is_delayed_(program.allocations().size()) {}

  MemoryProgram run() {
    lowered_.starts = recorded_starts(trace_);
    lowered_.recorded_rooms = flushes_.rooms;
    for (int i = 0; i < trace_.events_size(); ++i) {
      is_delayed_[trace_.events(i).reusable()] = true;
      if (trace_.events(i).has_failed_allocation()) last_failure_ = i;
    }
    for (size_t device = 0; device < lowered_.starts.size() && !trace_.events().empty(); ++device) {
      for (const SegmentLayout& segment : lowered_.starts[device].segments)
        retain(segment.arena.pool, 0);
      for (const StorageId storage : lowered_.starts[device].storages) {
        is_inherited_[index_of(storage)] = true;
      }
      builder_.add(Kind::kInherit, 0, 0, {.device = device});
    }
    for (int i = 0; i < trace_.events_size(); ++i) lower_event(i, trace_.events(i));
    return std::move(lowered_);
  }

 private:
  void lower_event(int i, const pb::Event& event) {
    if (event.has_allocate()) {
      ++storage_;
      request(is_inherited_[storage_] ? Kind::kStarting : Kind::kAllocate, i, storage_,
              event.allocate());
    } else if (event.has_failed_allocation()) {
      const bool is_fatal =
          i == last_failure_ && trace_.outcome().ending() == pb::Outcome::OUT_OF_MEMORY;
      request(is_fatal ? Kind::kLastRequest : Kind::kAttempt, i,
              std::min(event.failed_allocation().bytes(), kLargestSize.count()),
              event.failed_allocation());
    } else if (event.has_free()) {
      lower_free(i, event.free());
    } else if (const auto waiting = waiting_.extract(event.reusable())) {
      builder_.add(Kind::kStreamDone, i, Instruction::pair(i, waiting.mapped()));
      spare_streams_.push_back(waiting.mapped());
    } else if (event.has_flush()) {
      lower_flush(i, event.flush());
    }
  }

  // A recording does not say whether a private pool is a graph's, during whose capture no flush
  // can help.
  void request(Kind kind, int i, std::int64_t operand, const pb::Allocate& asked) {
    const Target target = target_of(asked);
    const bool is_private =
        target.arena.pool != PoolId::kDefault && asked.age() == pb::Allocate::NEW;
    retain(target.arena.pool, i);
    if (is_private) builder_.add(Kind::kMaybeCapture, i, 1, target);
    builder_.add(kind, i, operand, target);
    if (is_private) builder_.add(Kind::kMaybeCapture, i, -1, target);
  }

  // Nor which stream delayed a free, so each waits for a stream of its own.
  void lower_free(int i, std::uint32_t storage) {
    const Target target = target_of(program_, storage);
    if (is_delayed_[storage]) {
      if (spare_streams_.empty()) spare_streams_.push_back(--last_stream_);
      builder_.add(Kind::kStreamUse, i, Instruction::pair(storage, spare_streams_.back()), target);
      waiting_[storage] = spare_streams_.back();
      spare_streams_.pop_back();
    }
    builder_.add(Kind::kFree, i, storage, target);
  }

  void lower_flush(int i, const pb::Flush& flush) {
    const FlushedPools& pools = flushes_.pools.at(i);
    const Target target = {.device = static_cast<size_t>(flush.device())};
    for (const PoolId pool : pools.released) {
      if (retained_.erase(pool) > 0) change_pool(pool, PoolCall::kRelease, i);
    }
    if (flush.under_pressure()) return builder_.add(Kind::kPressure, i, 0, target);
    if (pools.default_too || pools.released.empty())
      return builder_.add(Kind::kFlush, i, 0, target);
    for (const PoolId pool : pools.released) {
      builder_.add(Kind::kFlush, i, static_cast<std::uint32_t>(pool), target);
    }
  }

  // A pool is taken to have users until it is seen to give a segment back.
  void retain(PoolId pool, int i) {
    if (pool != PoolId::kDefault && retained_.insert(pool).second) {
      change_pool(pool, PoolCall::kRetain, i);
    }
  }

  void change_pool(PoolId pool, PoolCall call, int i) {
    builder_.add(
        Kind::kPool, i,
        Instruction::pair(static_cast<std::uint32_t>(pool), static_cast<std::uint32_t>(call)));
  }

  const Program& program_;
  const pb::Trace& trace_;
  RecordedFlushes flushes_;
  MemoryProgram lowered_;
  ProgramBuilder builder_{lowered_};
  std::vector<bool> is_inherited_, is_delayed_;  // by storage
  std::set<PoolId> retained_;
  std::unordered_map<std::uint32_t, std::uint32_t> waiting_;  // the stream of each storage
  std::vector<std::uint32_t> spare_streams_;
  std::uint32_t last_stream_ = 0;  // they count down, away from those that were recorded
  std::uint32_t storage_ = 0;
  int last_failure_ = -1;
};

}  // namespace

MemoryProgram lower_imported(const Program& program) { return ImportLowering(program).run(); }

}  // namespace vramcast
