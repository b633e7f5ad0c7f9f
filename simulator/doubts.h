#pragma once

// Everything that a prediction can be unsure of.
//
// A replay is exact for what its trace saw. Whatever else it rests on is a doubt: a kind from the
// one list here, what it is in this case, and how far it could move the memory needed. A verdict
// is `fits` only if the job fits with the sum of those, so a doubt with no bound rules that out.
// There is no default bound. Whoever adds a doubt says how large it is, that nobody knows, or that
// it moves no memory; docs/simulate.md gives the reason for each of the last sort.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace vramcast {

enum class DoubtId : std::uint8_t {
  // The machine
  kContext,
  kLoadedCode,
  kDisplay,
  kSpill,
  kMemoryFraction,
  // How the trace was made
  kVirtualDevice,
  kUnmodelled,
  kApproximated,
  kStandIn,
  kMadeUpWeights,
  kManaged,
  kGuesses,
  kRanks,
  kStrays,
  kExpertLoad,
  kNccl,
  kOtherProcesses,
  kRecurrent,
  kCudnnBenchmark,
  kCudnnVersion,
  kWorkspacesEstimated,
  // What it saw
  kNoStep,
  kIncomplete,
  kOneStep,
  kNoOptimizer,
  kCaughtOom,
  kGrowth,
  kShapesVary,
  kRepeats,
  kUnseen,
  kCollector,
  // Other cards
  kArchitecture,
  kAsksCard,
  kCannotRun,
  // The sizes
  kScale,
  kLaws,
  kFragmentation,
  kBatch,
  kBatchInferred,
  kBatchGuesses,
  kBatchUnseen,
  // The replay
  kAllocatorSettings,
  kReplayGap,
  kStreams,
  kNotVerified,
  kContradicted,
  // Imported recordings
  kImported,
  kImport,
  kRecordedSizes,
  kMidRun,
  // What-ifs
  kAccumulate,
  kAmp,
  kAttention,
  kCheckpoint,
  kCudaGraphs,
  kDdp,
  kDp,
  kFixed,
  kFreeze,
  kFsdp,
  kOptimizer,
  kPlan,
  kAmpAttention,
  kAmpRecomputation,
  kAmpRnn,
  kBf16,
  kCaptureBreaks,
  kCaptureMasks,
  kCheckpointNested,
  kCheckpointSideEffects,
  kCudaGraphsOutputs,
  kCudaGraphsShapes,
  kFreezeCompiled,
  kFreezeCustom,
  kFreezeDistributed,
  kFreezeRecomputed,
  kOptimizerGradients,
  kPlanBuffers,
  kPlanUnseen,
  // Time
  kStepTime,
  kUntimedKernels,
  kLink,
};

// Where a new run cannot be made, the engine puts another in its place.
inline constexpr std::string_view kRetraceRemedy = "--retrace runs the program instead";

struct DoubtKind {
  enum Trait : std::uint8_t {
    kOrdinary,
    kGuess,   // it stands in for what the trace does not show, which a strict gate refuses
    kOfRoom,  // it moves the room that there is, and not the job's peak
  };
  DoubtId id;
  std::string_view name;    // users' scripts and suites have it
  std::string_view remedy;  // what would remove it; empty if nothing would
  Trait trait = kOrdinary;
};

std::span<const DoubtKind> doubt_kinds();
const DoubtKind& kind_of(DoubtId id);

// How much more, and how much less, may be needed.
struct ErrorBound {
  constexpr ErrorBound(std::optional<Bytes> at_most_more, Bytes at_most_less)
      : more(at_most_more), less(at_most_less) {}

  static constexpr ErrorBound either_way(Bytes error) { return {error, error}; }
  static constexpr ErrorBound up_to(Bytes error) { return {error, Bytes()}; }
  static constexpr ErrorBound unknown() { return {std::nullopt, Bytes()}; }
  static constexpr ErrorBound moves_nothing() { return either_way(Bytes()); }

  ErrorBound operator+(const ErrorBound& other) const;

  std::optional<Bytes> more;  // nothing: there is no telling
  Bytes less;
};

struct Doubt {
  DoubtId id;
  std::string text;
  ErrorBound bound;
  bool is_warning = false;  // to be read with the verdict
  std::string own_remedy;   // in place of its kind's

  [[nodiscard]] const DoubtKind& kind() const { return kind_of(id); }
  [[nodiscard]] std::string name() const { return std::string(kind().name); }
  [[nodiscard]] bool has_bound() const { return bound.more.has_value(); }
  [[nodiscard]] std::string_view remedy() const {
    return own_remedy.empty() ? kind().remedy : own_remedy;
  }
  // The text, and then the remedy.
  [[nodiscard]] std::string sentence() const;
};

ErrorBound total_bound(std::span<const Doubt> doubts);

}  // namespace vramcast
