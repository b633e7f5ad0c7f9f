#include "simulator/replay/memory_program.h"

#include <algorithm>
#include <map>
#include <set>

#include "simulator/batch/dimension_rules.h"
#include "simulator/imported/import_lowering.h"
#include "simulator/replay/program_builder.h"
#include "simulator/replay/stream_order.h"
#include "simulator/workspaces/reduction_scratch.h"

namespace vramcast {
namespace {

using Kind = Instruction::Kind;

static_assert(static_cast<int>(PoolCall::kOwnAllocator) == pb::PoolChange::OWN_ALLOCATOR);

class Lowering {
 public:
  explicit Lowering(const Program& program)
      : program_(program), trace_(program.trace()), lifted_(program.allocations().size()) {}

  MemoryProgram run() {
    survey_library_calls();
    find_kept_workspaces();
    lift_reductions();
    if (lowered_.depends_on_timing) completions_ = latest_completions(trace_);
    auto completion = completions_.begin();
    for (int i = 0; i < trace_.events_size(); ++i) {
      for (; completion != completions_.end() && completion->event == i; ++completion) {
        if (completion->moment < 0) continue;
        add(Kind::kStreamDone, i,
            Instruction::pair(completion->moment, static_cast<std::uint32_t>(completion->stream)));
      }
      lower_event(i);
    }
    find_probing_requests();
    return std::move(lowered_);
  }

 private:
  // What the training goes on to use is needed, and so is what the set-up only borrowed.
  void find_probing_requests() {
    const int end = program_.end_of_probing();
    for (const Instruction& one : lowered_.instructions) {
      if (one.event >= end) break;
      if (one.kind == Kind::kAllocate) {
        const int freed = program_.allocation(static_cast<StorageId>(one.operand)).free_event;
        const bool is_of_set_up =
            program_.place(one.event).phase == pb::SETUP && freed < raised_.front();
        if (is_of_set_up || freed > program_.step_ends().front()) continue;
      } else if (one.kind != Kind::kConvolution && one.kind != Kind::kReduction) {
        continue;
      }
      lowered_.probing_requests.push_back(one.event);
    }
  }

  void survey_library_calls() {
    for (const int i : program_.events_of(pb::Event::kStreamUse)) {
      lowered_.depends_on_timing |= trace_.events(i).stream_use().storage() != 0;
    }
    for (const int i : program_.events_of(pb::Event::kLibraryCall)) {
      const pb::LibraryCall& call = trace_.events(i).library_call();
      const auto workspace = static_cast<StorageId>(call.workspace());
      if (call.convolution() != 0) convolving_.insert(program_.place(i).call);
      if (call.library() != pb::LibraryCall::CUDNN) multiplying_.insert(program_.place(i).call);
      if (workspace == StorageId::kNone) continue;
      if (call.convolution() != 0) {
        lifted_[call.workspace()] = true;
        ++workspace_uses_[workspace];
      } else if (call.library() != pb::LibraryCall::CUDNN) {
        lowered_.cublas_workspaces.insert(workspace);
      }
    }
  }

  // A PyTorch that keeps cuBLAS's workspace makes it with a thread's first product, even one that
  // goes to cuBLASLt and does not use it.
  void find_kept_workspaces() {
    for (std::uint32_t id = 1; id < program_.allocations().size(); ++id) {
      const Allocation& allocation = program_.allocations()[id];
      const CallId maker = program_.place(allocation.event).call;
      const Call& call = program_.call(maker);
      if (multiplying_.contains(maker) && allocation.free_event > call.end_event &&
          std::ranges::count(call.results->storages(), id) == 0) {
        lowered_.cublas_workspaces.insert(static_cast<StorageId>(id));
      }
    }
  }

  // Only where the rule reproduces what the trace holds; another PyTorch may reduce otherwise.
  void lift_reductions() {
    std::map<CallId, std::vector<StorageId>> temporaries;
    for (size_t id = 1; id < program_.allocations().size(); ++id) {
      const Allocation& allocation = program_.allocations()[id];
      const CallId call = program_.place(allocation.event).call;
      if (is_reduction(program_.call(call)) &&
          allocation.free_event < program_.call(call).end_event) {
        temporaries[call].push_back(static_cast<StorageId>(id));
      }
    }
    const pb::Device& device = trace_.provenance().device();
    for (size_t id = 1; id < program_.calls().size(); ++id) {
      const Call& call = program_.calls()[id];
      if (!is_reduction(call)) continue;
      const Reduction reduction = reduction_of(program_, call);
      const std::vector<Bytes> expected =
          reduction_scratch(*reduction.input.tensor, reduction.reduced, reduction.accumulator_bytes,
                            {device.multiprocessors(), device.threads_per_multiprocessor()});
      const std::vector<StorageId>& recorded = temporaries[static_cast<CallId>(id)];
      const auto size = [&](StorageId storage) { return program_.allocation(storage).bytes; };
      if (!std::ranges::equal(expected, recorded, {}, {}, size)) continue;
      for (const StorageId storage : recorded) lifted_[index_of(storage)] = true;
      pending_reductions_.insert(static_cast<CallId>(id));
    }
  }

  static bool is_reduction(const Call& call) {
    return call.launches && call.is(Trait::kSums) && !call.begin->arguments().storages().empty() &&
           !call.results->storages().empty();
  }

  void add(Kind kind, int event, std::int64_t operand = 0, Target target = {}) {
    builder_.add(kind, event, operand, target);
  }

  void lower_event(int i) {
    const pb::Event& event = trace_.events(i);
    switch (event.kind_case()) {
      case pb::Event::kThread:
        thread_ = event.thread();
        return;
      case pb::Event::kAllocate:
        last_target_[thread_] = target_of(event.allocate());
        if (!lifted_[++storage_]) add(Kind::kAllocate, i, storage_, last_target_[thread_]);
        return;
      case pb::Event::kFree:
        if (lifted_[event.free()]) return;
        return add(Kind::kFree, i, event.free(), target_of(program_, event.free()));
      case pb::Event::kStreamUse:
        return lower_stream_use(i, event.stream_use());
      case pb::Event::kFailedAllocation:
        return lower_failure(i, event.failed_allocation());
      case pb::Event::kLibraryCall:
        return lower_convolution(i, event.library_call());
      case pb::Event::kKernel:
        if (pending_reductions_.erase(program_.place(i).call) == 0) return;
        add(Kind::kReduction, i, std::ssize(lowered_.reductions), last_target_[thread_]);
        return lowered_.reductions.push_back(program_.place(i).call);
      case pb::Event::kExternalBytes:
        return add(Kind::kExternal, i, event.external_bytes());
      case pb::Event::kExternal:
        return add(Kind::kExternal, i, event.external().bytes(),
                   {.device = static_cast<size_t>(event.external().device())});
      case pb::Event::kCommunicator:
        add(Kind::kConnect, i, std::ssize(lowered_.connections),
            {.device = static_cast<size_t>(event.communicator().device())});
        return lowered_.connections.push_back(i);
      case pb::Event::kEmptyCache:
        return add(Kind::kEmptyCache, i, event.empty_cache());
      case pb::Event::kMemoryFraction:
      case pb::Event::kDeviceFraction:
        return add(Kind::kFraction, i, 0,
                   {.device = static_cast<size_t>(event.device_fraction().device())});
      case pb::Event::kAllocatorSettings:
        return add(Kind::kSettings, i, ++settings_changes_);
      case pb::Event::kCapture:
        if (event.capture().action() == pb::Capture::BEGIN) add(Kind::kCaptures, i, 1);
        if (event.capture().action() == pb::Capture::END) add(Kind::kCaptures, i, -1);
        return;
      case pb::Event::kPool:
        if (!pb::PoolChange::Action_IsValid(event.pool().action())) return;
        return add(Kind::kPool, i, Instruction::pair(event.pool().pool(), event.pool().action()));
      default:
        return;
    }
  }

  void lower_stream_use(int i, const pb::StreamUse& use) {
    const std::uint32_t storage = use.storage();
    if (storage == 0 || lifted_[storage] || program_.allocations()[storage].free_event < i) return;
    add(Kind::kStreamUse, i, Instruction::pair(storage, use.stream()),
        target_of(program_, storage));
  }

  void lower_failure(int i, const pb::Allocate& request) {
    // The replay goes down a convolution's ladder by itself.
    if (convolving_.contains(program_.place(i).call) && !std::ranges::binary_search(raised_, i))
      return;
    add(is_fatal(i) ? Kind::kLastRequest : Kind::kAttempt, i,
        std::min(request.bytes(), kLargestSize.count()), target_of(request));
  }

  [[nodiscard]] bool is_fatal(int event) const {
    return !raised_.empty() && event == raised_.back() &&
           trace_.outcome().ending() == pb::Outcome::OUT_OF_MEMORY;
  }

  // A workspace of no bytes leaves no allocation in the trace, so it is placed by the call, in the
  // arena of the result that was allocated just before.
  void lower_convolution(int i, const pb::LibraryCall& call) {
    if (call.convolution() == 0) return;
    lowered_.benchmarks |= entry(trace_.convolutions(), call.convolution()).problem().benchmark();
    const auto workspace = static_cast<StorageId>(call.workspace());
    if (workspace != StorageId::kNone && workspace_uses_[workspace] != 1) {
      const bool is_first_trial = std::exchange(workspace_uses_[workspace], 0) != 0;
      if (is_first_trial) add(Kind::kBenchmark, i, call.workspace(), last_target_[thread_]);
      return;
    }
    add(Kind::kConvolution, i, std::ssize(lowered_.convolutions), last_target_[thread_]);
    lowered_.convolutions.push_back(
        {call.convolution(), program_.place(i).call, Bytes(call.workspace_bytes()), thread_});
  }

  const Program& program_;
  const pb::Trace& trace_;
  MemoryProgram lowered_;
  ProgramBuilder builder_{lowered_};
  std::vector<StreamCompletion> completions_;
  std::int64_t settings_changes_ = 0;
  std::vector<bool> lifted_;  // by storage
  std::map<StorageId, int> workspace_uses_;
  std::set<CallId> convolving_;
  std::set<CallId> multiplying_;
  std::set<CallId> pending_reductions_;
  std::vector<int> raised_ = program_.raised_failures();
  std::uint32_t storage_ = 0;
  std::uint32_t thread_ = 0;
  std::map<std::uint32_t, Target> last_target_;  // by thread
};

}  // namespace

MemoryProgram lower(const Program& program) {
  const bool is_traced = program.trace().provenance().source() == pb::Provenance::TRACED;
  return is_traced ? Lowering(program).run() : lower_imported(program);
}

Reduction reduction_of(const Program& program, const Call& call) {
  const TensorUse input = program.first_tensor(call.begin->arguments());
  // Half-precision values are added up as floats.
  const int result_bytes = program.first_tensor(*call.results).tensor->element_bytes();
  return {input, named_dimensions(*call.op, program.arguments(call), input.tensor->sizes_size()),
          std::max<int>(result_bytes, sizeof(float))};
}

}  // namespace vramcast
