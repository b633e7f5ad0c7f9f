#pragma once

#include <optional>
#include <string>
#include <vector>

#include "program/program.h"
#include "simulator/doubts.h"
#include "simulator/imported/peak_holders.h"
#include "simulator/replay/replay.h"
#include "simulator/scenario.h"
#include "simulator/timing/step_time.h"

namespace vramcast {

enum class Verdict { kFits, kClose, kOom };

struct OutOfMemory {
  Site site;
  FailedRequest request;
  std::vector<std::string> shapes;  // of the model's inputs there, as traced
};

// Where most is allocated.
struct WorstStep {
  Site site;
  std::vector<std::string> shapes;
  bool stands_out = false;  // the steps differ, so it is worth naming
};

// How a run ends, and its peaks on the fullest device. Those of one that fails are of the run with
// no limit.
struct TimedOutcome {
  bool succeeds = false;
  DevicePeaks peaks;
};

// Of a snapshot that is replayed as recorded.
struct Placements {
  std::int64_t allocations = 0, same_address = 0;
};

// Of one kind of rank.
struct RankVerdict {
  std::vector<std::int32_t> ranks;
  Verdict verdict;
  Bytes allocated, reserved, device;
};

struct Prediction {
  Scenario scenario;
  Verdict verdict = Verdict::kOom;
  std::optional<Bytes> margin;  // nothing if the capacity is not known
  std::string covers;           // "the whole run"
  std::string allocator_settings;
  // Of the run on this card; for one that fails, of the run with no limit. With several devices,
  // of the fullest.
  DevicePeaks peaks;
  std::vector<DevicePeaks> devices;
  std::int64_t world = 1;
  std::int32_t rank = 0;  // whose figures these are: the fullest
  std::vector<RankVerdict> ranks;
  WorstStep worst_step;
  Bytes device_low;
  std::optional<Bytes> device_high;
  Bytes spilled;                 // of the device peak, what lies in host memory
  std::optional<StepTime> time;  // nothing if the trace holds no whole step of kernels
  std::int64_t flushes = 0;
  std::int64_t smaller_workspaces = 0;
  std::optional<OutOfMemory> oom;
  std::vector<Doubt> doubts;
  // Where streams delay frees, the figures above are for the earliest reuse, and this is the
  // latest.
  std::optional<TimedOutcome> late;
  // Of an imported recording.
  std::optional<Placements> placements;
  std::optional<RoomBounds> recorded_room;
  std::optional<std::vector<Holder>> holders;  // at the peak

  [[nodiscard]] Bytes on_device(const DevicePeaks& some) const {
    return some.taken + scenario.context() + (some.device == 0 ? scenario.outside : Bytes());
  }
};

// What is asked of a job: that it gets through, or that its verdict is `fits`.
enum class Standard { kRuns, kFits };

// Of the batch, or of another size.
struct SizeLimits {
  std::string name;
  std::int64_t largest = 0;  // the best estimate; 0 if not even 1 runs
  std::int64_t safe = 0;     // the largest whose verdict is `fits`
};

}  // namespace vramcast
