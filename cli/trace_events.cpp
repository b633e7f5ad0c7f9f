#include <fmt/format.h>

#include "base/text.h"
#include "cli/question.h"
#include "cli/terminal.h"
#include "importers/open_recording.h"
#include "proto/trace_summary.h"
#include "proto/trace_tables.h"
#include "simulator/traced_gpu.h"
#include "simulator/what_if/change.h"

namespace vramcast::cli {
namespace {

// Storages are shown by their size, not their number, so that two runs can be compared with diff.
class EventPrinter {
 public:
  explicit EventPrinter(const pb::Trace& trace) : trace_(trace) {}

  std::string line(const pb::Event& event) {
    switch (event.kind_case()) {
      case pb::Event::kThread:
        return fmt::format("thread {}", event.thread());
      case pb::Event::kPhase:
        return "phase " + phase_name(event.phase());
      case pb::Event::kStepEnd:
        return fmt::format("step-end {}", event.step_end());
      case pb::Event::kRepeats:
        return fmt::format("repeats {} steps={}", event.repeats().passes(),
                           event.repeats().steps());
      case pb::Event::kPlannedCall:
        return fmt::format("planned-call {}", event.planned_call());
      case pb::Event::kAllocate:
        sizes_.push_back(event.allocate().bytes());
        return request("allocate", event.allocate());
      case pb::Event::kFailedAllocation:
        return request("failed-allocation", event.failed_allocation());
      case pb::Event::kFree:
        return fmt::format("free {}", sizes_[event.free()]);
      case pb::Event::kSegment:
        return fmt::format("segment {} device={}", event.segment().bytes(),
                           event.segment().device());
      case pb::Event::kExternalBytes:
        return fmt::format("external {} device=0", event.external_bytes());
      case pb::Event::kExternal:
        return fmt::format("external {} device={}", event.external().bytes(),
                           event.external().device());
      case pb::Event::kCommunicator:
        return communicator(event.communicator());
      case pb::Event::kStreamUse:
        return fmt::format("stream-use {} stream={}", sizes_[event.stream_use().storage()],
                           event.stream_use().stream());
      case pb::Event::kSynchronize:
        return event.synchronize().has_waiting_stream() ? "synchronize stream" : "synchronize host";
      case pb::Event::kEmptyCache:
        return fmt::format("empty-cache pool={}", event.empty_cache());
      case pb::Event::kPool:
        return fmt::format("pool {} pool={}",
                           hyphenated(pb::PoolChange::Action_Name(event.pool().action())),
                           event.pool().pool());
      case pb::Event::kCapture:
        return "capture " + hyphenated(pb::Capture::Action_Name(event.capture().action()));
      case pb::Event::kMemoryFraction:
        return fmt::format("memory-fraction {}", event.memory_fraction());
      case pb::Event::kDeviceFraction:
        return fmt::format("memory-fraction {}{}", event.device_fraction().fraction(),
                           event.device_fraction().device() == 0
                               ? ""
                               : fmt::format(" device={}", event.device_fraction().device()));
      case pb::Event::kAllocatorSettings:
        return "allocator-settings " + event.allocator_settings();
      case pb::Event::kClock:
        return fmt::format("clock {}", event.clock());
      case pb::Event::kReusable:
        return fmt::format("reusable {}", sizes_[event.reusable()]);
      case pb::Event::kFlush:
        return fmt::format("flush device={}{}", event.flush().device(),
                           event.flush().under_pressure() ? " under-pressure" : "");
      case pb::Event::kOperatorBegin:
        return "operator " + entry(trace_.operators(), event.operator_begin().operator_()).name() +
               shapes(event.operator_begin().arguments());
      case pb::Event::kOperatorEnd:
        return "operator-end" + shapes(event.operator_end().results());
      case pb::Event::kModuleBegin:
        return "module " + module_label(entry(trace_.modules(), event.module_begin().module())) +
               shapes(event.module_begin().arguments());
      case pb::Event::kModuleEnd:
        return "module-end" + shapes(event.module_end());
      case pb::Event::kRole:
        return "role " + hyphenated(pb::Role::Kind_Name(event.role().kind())) +
               shapes(event.role().tensors());
      case pb::Event::kSaved:
        return "saved" + shapes(event.saved().tensor());
      case pb::Event::kSavedReleased:
        return fmt::format("saved-released {}", sizes_[event.saved_released()]);
      case pb::Event::kUnheld:
        return fmt::format("unheld {}", sizes_[event.unheld()]);
      case pb::Event::kKernel:
        return kernel(event.kernel());
      case pb::Event::kLibraryCall:
        return library_call(event.library_call());
      case pb::Event::kGuess:
        return fmt::format("guess {} {}", event.guess().value(),
                           source_line(trace_, event.guess().stack()));
      case pb::Event::kNotice:
        return fmt::format("notice {}{}", event.notice().name(),
                           is_about_optimizer(event)
                               ? " " + hyphenated(pb::Notice::Kind_Name(event.notice().kind()))
                               : "");
      default:
        return "unknown";
    }
  }

 private:
  [[nodiscard]] std::string request(const char* kind, const pb::Allocate& asked) const {
    std::string text = fmt::format("{} {} stream={} pool={} device={}", kind, asked.bytes(),
                                   asked.stream(), asked.pool(), asked.device());
    if (asked.age() != pb::Allocate::NEW) {
      text += " " + hyphenated(pb::Allocate::Age_Name(asked.age()));
    }
    if (asked.address() != 0) text += fmt::format(" address={:#x}", asked.address());
    if (asked.block_bytes() != 0) text += fmt::format(" block={}", asked.block_bytes());
    const std::string source = source_line(trace_, asked.stack());
    return source.empty() ? text : text + " at " + source;
  }

  [[nodiscard]] std::string shapes(const pb::Operands& operands) const {
    std::string text;
    for (const TensorSlot& slot : tensors_in(entry(trace_.values(), operands.values()))) {
      text += " " + shape_label(trace_, *slot.tensor);
    }
    return text;
  }

  [[nodiscard]] std::string kernel(const pb::Kernel& launched) const {
    const std::string time =
        launched.has_nanoseconds() ? fmt::format(" ns={}", launched.nanoseconds()) : "";
    return fmt::format("kernel {}{}", entry(trace_.strings(), launched.name()), time);
  }

  static std::string communicator(const pb::Communicator& one) {
    if (one.is_destroyed()) return fmt::format("communicator {} destroyed", one.id());
    return fmt::format("communicator {} ranks={} stride={} ring={:d} tree={:d} peers={} device={}",
                       one.id(), one.ranks(), one.stride(), one.has_ring(), one.has_tree(),
                       one.peer_links(), one.device());
  }

  [[nodiscard]] std::string library_call(const pb::LibraryCall& call) const {
    if (call.convolution() == 0) {
      return fmt::format("library {} workspace={}",
                         hyphenated(pb::LibraryCall::Library_Name(call.library())),
                         call.workspace_bytes());
    }
    const pb::Convolution& convolution = entry(trace_.convolutions(), call.convolution());
    const pb::ConvolutionProblem& problem = convolution.problem();
    return fmt::format("convolution {} input=[{}] filter=[{}] workspace={} plans={}",
                       hyphenated(pb::ConvolutionProblem::Direction_Name(problem.direction())),
                       fmt::join(problem.input().sizes(), ","),
                       fmt::join(problem.filter().sizes(), ","), call.workspace_bytes(),
                       fmt::join(convolution.workspaces().bytes(), ","));
  }

  const pb::Trace& trace_;
  std::vector<std::int64_t> sizes_{0};
};

}  // namespace

ExitCode trace_events(const TraceEventsFlags& flags) {
  const Job job = read_job(flags.options);
  const Gpu* gpu = job.machine.gpu;
  const LoadedTrace loaded = open_recording(find_trace(flags.trace));
  ChangedTrace changed;
  if (job.changes.any() || gpu != nullptr) {
    changed = apply_what_ifs(Program(*loaded), job.changes,
                             gpu != nullptr ? *gpu : gpu_of(loaded->provenance().device()));
  }
  const pb::Trace& trace = changed.trace ? **changed.trace : *loaded;
  EventPrinter printer(trace);
  for (const pb::Event& event : trace.events()) print_line(printer.line(event));
  return kAnswered;
}

}  // namespace vramcast::cli
