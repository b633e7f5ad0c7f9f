#include <bit>
#include <optional>

#include "simulator/catalogue/communicator_codec.h"
#include "tracer/cudnn/convolution_codec.h"
#include "tracer/preload/observer.h"
#include "tracer/recorder/recording.h"

namespace vramcast {
namespace {

static_assert(static_cast<int>(Library::kCudnn) == pb::LibraryCall::CUDNN);
static_assert(static_cast<int>(CaptureAction::kReplay) == pb::Capture::REPLAY);
static_assert(static_cast<int>(NoticeKind::kApproximated) == pb::Notice::APPROXIMATED);
static_assert(static_cast<int>(Collective::Kind::kSend) == pb::Kernel::Collective::SEND);

std::uint32_t convolution_id(Recording& recording, const PlannedConvolution& planned) {
  std::uint32_t& id = recording.convolutions_by_plan[planned.serial];
  if (id != 0) return id;
  pb::Convolution convolution;
  *convolution.mutable_problem() = to_message(planned.problem);
  const auto [known, is_new] = recording.convolutions.emplace(
      convolution.problem().SerializeAsString(), recording.convolutions.size() + 1);
  if (is_new) {
    pb::Workspaces& workspaces = *convolution.mutable_workspaces();
    workspaces.mutable_bytes()->Add(planned.ladder, planned.ladder + planned.ladder_size);
    workspaces.set_estimated(planned.estimated);
    *recording.chunk().add_convolutions() = convolution;
  }
  return id = known->second;
}

void on_memory(int device, std::int64_t change) {
  Recording::later([=](Recording& recording) { recording.add_unclaimed(device, change); });
}

void describe(const LaunchShape& shape, const EncodedOperands& pointers, const Recording& recording,
              pb::Kernel::Launch& message) {
  message.mutable_grid()->Add(shape.grid.begin(), shape.grid.end());
  message.set_threads(shape.threads);
  message.set_shared_bytes(shape.shared_bytes);
  for (const std::int64_t word : std::span(pointers.words, pointers.word_count)) {
    const std::uint32_t storage = recording.storage(std::bit_cast<const void*>(word));
    if (storage != 0) message.add_storages(storage);
  }
}

void describe(const Collective& sent, const Recording& recording, pb::Kernel::Collective& message) {
  message.set_kind(static_cast<pb::Kernel::Collective::Kind>(sent.kind));
  message.set_bytes(sent.bytes);
  message.set_ranks(sent.ranks);
  message.set_stride(sent.stride);
  message.set_storage(recording.storage(sent.buffer));
  message.set_reduces(sent.reduces);
}

void on_kernel(const KernelLaunch* launch) {
  const auto add = [name = launch->name, stream = launch->stream,
                    number = launch->number](Recording& recording) -> pb::Kernel& {
    std::uint32_t& id = recording.kernel_names[name];
    if (id == 0) id = recording.string(name);
    pb::Kernel& kernel = *recording.event().mutable_kernel();
    kernel.set_name(id);
    kernel.set_stream(recording.stream(stream));
    kernel.set_launch(number);
    ++recording.ordered_events;
    return kernel;
  };
  if (launch->shape != nullptr) {
    const LaunchShape shape = *launch->shape;
    static_assert(sizeof(void*) == sizeof(std::int64_t));
    Recording::later({reinterpret_cast<const std::int64_t*>(shape.pointers), shape.pointer_count},
                     [add, shape](Recording& recording, const EncodedOperands& pointers) {
                       describe(shape, pointers, recording, *add(recording).mutable_shape());
                     });
  } else if (launch->collective != nullptr) {
    Recording::later([add, sent = *launch->collective](Recording& recording) {
      describe(sent, recording, *add(recording).mutable_collective());
    });
  } else {
    Recording::later(add);
  }
}

void on_communicator(const Communicator* state) {
  Recording::later([one = *state](Recording& recording) {
    *recording.event().mutable_communicator() = to_message(one);
  });
}

void on_kernel_times(const std::uint32_t* launches, const std::int64_t* nanoseconds, size_t count) {
  Recording::with([&](Recording& recording) {
    pb::KernelTimes& times = *recording.chunk().mutable_kernel_times();
    times.mutable_launches()->Add(launches, launches + count);
    times.mutable_nanoseconds()->Add(nanoseconds, nanoseconds + count);
  });
}

void on_library_call(Library library, const PlannedConvolution* convolution, const void* workspace,
                     std::int64_t workspace_bytes) {
  const std::uint32_t problem =
      convolution == nullptr ? 0 : Recording::with([&](Recording& recording) {
        return convolution_id(recording, *convolution);
      });
  Recording::later([=](Recording& recording) {
    pb::LibraryCall& call = *recording.event().mutable_library_call();
    call.set_library(static_cast<pb::LibraryCall::Library>(library));
    call.set_convolution(problem);
    call.set_workspace(recording.storage(workspace));
    call.set_workspace_bytes(workspace_bytes);
  });
}

void on_event_recorded(const void* event) {
  Recording::later(
      [=](Recording& recording) { recording.ordered_at_event[event] = recording.ordered_events; });
}

void on_synchronize(const void* const* awaited, const void* const* waiting, const void* event) {
  const auto copy = [](const void* const* stream) {
    return stream == nullptr ? std::nullopt : std::optional(*stream);
  };
  Recording::later([awaited = copy(awaited), waiting = copy(waiting), event](Recording& recording) {
    pb::Synchronize& wait = *recording.event().mutable_synchronize();
    if (awaited) wait.set_stream(recording.stream(*awaited));
    if (waiting) wait.set_waiting_stream(recording.stream(*waiting));
    if (event != nullptr) {
      wait.set_later_events(recording.ordered_events - recording.ordered_at_event[event]);
    }
  });
}

void on_capture(CaptureAction action, const void* stream, std::uint64_t graph) {
  Recording::later([=](Recording& recording) {
    pb::Capture& capture = *recording.event().mutable_capture();
    capture.set_action(static_cast<pb::Capture::Action>(action));
    capture.set_stream(recording.stream(stream));
    capture.set_graph(graph);
    if (action == CaptureAction::kReplay) ++recording.ordered_events;
  });
}

void on_notice(NoticeKind kind, const char* name) {
  Recording::in_turn([&](Recording& recording) {
    pb::Notice& notice = *recording.event().mutable_notice();
    notice.set_kind(static_cast<pb::Notice::Kind>(kind));
    notice.set_name(name);
  });
  // A caller that did not expect the refusal may be about to abort.
  if (kind == NoticeKind::kUnmodelled) Recording::flush();
}

}  // namespace

void observe_device() {
  static constexpr DeviceObserver kObserver = {on_memory,       on_kernel,      on_kernel_times,
                                               on_library_call, on_synchronize, on_event_recorded,
                                               on_capture,      on_notice,      on_communicator};
  const bool hears = vramcast_device_observe(&kObserver);
  Recording::with([&](Recording& recording) { recording.hears_of_memory = hears; });
}

}  // namespace vramcast
