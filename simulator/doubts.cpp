#include "simulator/doubts.h"

#include <algorithm>
#include <array>

namespace vramcast {
namespace {

constexpr auto kDoubtKinds = std::to_array<DoubtKind>({
    {DoubtId::kContext, "context", "--catalogue states your own card's"},
    {DoubtId::kLoadedCode, "loaded-code"},
    {DoubtId::kDisplay, "display", "--taken states what yours does", DoubtKind::kOfRoom},
    {DoubtId::kSpill, "spill"},
    {DoubtId::kMemoryFraction, "memory-fraction"},
    {DoubtId::kVirtualDevice, "virtual-device", "a trace from a real GPU removes this"},
    {DoubtId::kUnmodelled, "unmodelled", "trace it on a GPU that allows those calls",
     DoubtKind::kGuess},
    {DoubtId::kApproximated, "approximated", "a real GPU gives the true ones", DoubtKind::kGuess},
    {DoubtId::kStandIn, "stand-in"},
    {DoubtId::kMadeUpWeights, "made-up-weights", "download that model, and trace again",
     DoubtKind::kGuess},
    {DoubtId::kManaged, "managed"},
    {DoubtId::kGuesses, "guesses",
     "`trace info` lists them, and `trace run --compute` works them out"},
    {DoubtId::kRanks, "ranks"},
    {DoubtId::kStrays, "first-gpu", "`explain` says how to avoid that"},
    {DoubtId::kExpertLoad, "expert-load", "`trace run --expert-load` states your router's"},
    {DoubtId::kNccl, "nccl", "a trace from real GPUs measures it"},
    {DoubtId::kOtherProcesses, "other-processes"},
    {DoubtId::kRecurrent, "recurrent", "a trace from a real GPU removes this"},
    {DoubtId::kCudnnBenchmark, "cudnn-benchmark"},
    {DoubtId::kCudnnVersion, "cudnn-version"},
    {DoubtId::kWorkspacesEstimated, "workspaces-estimated", "", DoubtKind::kGuess},
    {DoubtId::kNoStep, "no-step"},
    {DoubtId::kIncomplete, "incomplete", "trace a run that does not", DoubtKind::kGuess},
    {DoubtId::kOneStep, "one-step", "trace two or more"},
    {DoubtId::kNoOptimizer, "no-optimizer"},
    {DoubtId::kCaughtOom, "caught-oom"},
    {DoubtId::kGrowth, "growth", "`trace run --steps all` sees how far it goes"},
    {DoubtId::kShapesVary, "shapes-vary", "`trace run --steps all` sees them all"},
    {DoubtId::kRepeats, "repeats"},
    {DoubtId::kUnseen, "unseen",
     "a higher --time-limit of `trace run`, or --steps all, reaches it"},
    {DoubtId::kCollector, "collector",
     "break the reference cycle, or call gc.collect() in each step"},
    {DoubtId::kArchitecture, "architecture", kRetraceRemedy},
    {DoubtId::kAsksCard, "asks-card", kRetraceRemedy},
    {DoubtId::kCannotRun, "cannot-run"},
    {DoubtId::kScale, "scale", kRetraceRemedy},
    {DoubtId::kLaws, "laws", kRetraceRemedy},
    {DoubtId::kFragmentation, "fragmentation", kRetraceRemedy},
    {DoubtId::kBatch, "batch", kRetraceRemedy},
    {DoubtId::kBatchInferred, "batch-inferred", "`trace run --bs` states it", DoubtKind::kGuess},
    {DoubtId::kBatchGuesses, "batch-guesses", kRetraceRemedy, DoubtKind::kGuess},
    {DoubtId::kBatchUnseen, "batch-unseen"},
    {DoubtId::kAllocatorSettings, "allocator-settings"},
    {DoubtId::kReplayGap, "replay-gap"},
    {DoubtId::kStreams, "streams"},
    {DoubtId::kNotVerified, "not-verified"},
    {DoubtId::kContradicted, "contradicted"},
    {DoubtId::kImported, "imported"},
    {DoubtId::kImport, "import"},
    {DoubtId::kRecordedSizes, "recorded-sizes",
     "a full trace, from `trace run`, sizes them for any card"},
    {DoubtId::kMidRun, "mid-run", "record from the program's start"},
    {DoubtId::kAccumulate, "accumulate", kRetraceRemedy},
    {DoubtId::kAmp, "amp", kRetraceRemedy},
    {DoubtId::kAttention, "attention", kRetraceRemedy},
    {DoubtId::kCheckpoint, "checkpoint", kRetraceRemedy},
    {DoubtId::kCudaGraphs, "cuda-graphs", kRetraceRemedy},
    {DoubtId::kDdp, "ddp", kRetraceRemedy},
    {DoubtId::kDp, "dp", kRetraceRemedy},
    {DoubtId::kFixed, "fixed"},
    {DoubtId::kFreeze, "freeze", kRetraceRemedy},
    {DoubtId::kFsdp, "fsdp", kRetraceRemedy},
    {DoubtId::kOptimizer, "optimizer", kRetraceRemedy},
    {DoubtId::kPlan, "plan", kRetraceRemedy},
    {DoubtId::kAmpAttention, "amp-attention", kRetraceRemedy},
    {DoubtId::kAmpRecomputation, "amp-recomputation", kRetraceRemedy},
    {DoubtId::kAmpRnn, "amp-rnn", kRetraceRemedy},
    {DoubtId::kBf16, "bf16", kRetraceRemedy},
    {DoubtId::kCaptureBreaks, "capture-breaks"},
    {DoubtId::kCaptureMasks, "capture-masks"},
    {DoubtId::kCheckpointNested, "checkpoint-nested", kRetraceRemedy},
    {DoubtId::kCheckpointSideEffects, "checkpoint-side-effects", kRetraceRemedy},
    {DoubtId::kCudaGraphsOutputs, "cuda-graphs-outputs", kRetraceRemedy},
    {DoubtId::kCudaGraphsShapes, "cuda-graphs-shapes",
     "pad the inputs to a few shapes, and trace all steps"},
    {DoubtId::kFreezeCompiled, "freeze-compiled", kRetraceRemedy},
    {DoubtId::kFreezeCustom, "freeze-custom", kRetraceRemedy},
    {DoubtId::kFreezeDistributed, "freeze-distributed", kRetraceRemedy},
    {DoubtId::kFreezeRecomputed, "freeze-recomputed", kRetraceRemedy},
    {DoubtId::kOptimizerGradients, "optimizer-gradients"},
    {DoubtId::kPlanBuffers, "plan-buffers"},
    {DoubtId::kPlanUnseen, "plan-unseen", kRetraceRemedy},
    {DoubtId::kStepTime, "step-time"},
    {DoubtId::kUntimedKernels, "untimed-kernels", "a trace from a real GPU times them"},
    {DoubtId::kLink, "link"},
});

static_assert(kDoubtKinds.size() == static_cast<size_t>(DoubtId::kLink) + 1 &&
                  std::ranges::adjacent_find(kDoubtKinds, std::ranges::greater_equal(),
                                             &DoubtKind::id) == kDoubtKinds.end(),
              "each DoubtId has one row, in its order");

}  // namespace

std::span<const DoubtKind> doubt_kinds() { return kDoubtKinds; }

const DoubtKind& kind_of(DoubtId id) { return kDoubtKinds.at(static_cast<size_t>(id)); }

ErrorBound ErrorBound::operator+(const ErrorBound& other) const {
  return {more && other.more ? std::optional(*more + *other.more) : std::nullopt,
          less + other.less};
}

std::string Doubt::sentence() const {
  return remedy().empty() ? text : text + "; " + std::string(remedy());
}

ErrorBound total_bound(std::span<const Doubt> doubts) {
  ErrorBound total = ErrorBound::moves_nothing();
  for (const Doubt& one : doubts) total = total + one.bound;
  return total;
}

}  // namespace vramcast
