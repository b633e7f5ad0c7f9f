// Hears a real GPU's launches, waits, captures and memory through CUPTI. The runtime and NVIDIA's
// libraries all end in the driver's entry points, so those are the only ones to listen to.

#include <cupti.h>

#include <map>
#include <unordered_map>
#include <unordered_set>

#include "tracer/preload/listeners.h"
#include "tracer/preload/real_function.h"
#include "tracer/watch/kernel_times.h"

namespace vramcast::device {
namespace {

using Call = CUpti_CallbackData;

struct Driver {
  std::unordered_map<const void*, const char*> kernel_names;
  std::unordered_set<std::string> names;
  std::unordered_map<CUevent, const void*> event_streams;
  std::unordered_map<const void*, std::uint64_t> graphs;  // by capturing stream, graph, executable
  std::map<std::uint64_t, std::pair<int, std::int64_t>> memory;  // device and bytes
};

template <typename Parameters>
const Parameters& parameters(const Call& call) {
  return *static_cast<const Parameters*>(call.functionParams);
}

// The allocator calls the default stream null; libraries also call it by its other name.
const void* stream_of(CUstream stream) { return stream == CU_STREAM_LEGACY ? nullptr : stream; }

void launch(const Call& call, const char* name, CUstream stream) {
  const KernelLaunch launched = {name, stream_of(stream), timed_launch(call.correlationId)};
  observer()->kernel(&launched);
}

void launch_function(const Call& call, CUfunction function, CUstream stream) {
  const char* name = nullptr;
  {
    const Locked<Driver> driver;
    const char*& known = driver->kernel_names[function];
    if (known == nullptr) {
      known = driver->names.emplace(call.symbolName == nullptr ? "unnamed kernel" : call.symbolName)
                  .first->c_str();
    }
    name = known;
  }
  launch(call, name, stream);
}

template <typename Parameters>
void on_launch(const Call& call) {
  launch_function(call, parameters<Parameters>(call).f, parameters<Parameters>(call).hStream);
}

void on_configured_launch(const Call& call) {
  const auto& given = parameters<cuLaunchKernelEx_params>(call);
  launch_function(call, given.f, given.config->hStream);
}

template <typename Parameters, const char* const* kName>
void on_copy(const Call& call) {
  launch(call, *kName, parameters<Parameters>(call).hStream);
}

constexpr const char* kToDevice = "Memcpy HtoD";
constexpr const char* kToHost = "Memcpy DtoH";
constexpr const char* kWithin = "Memcpy DtoD";
constexpr const char* kFill = "Memset";

void on_device_wait(const Call& /*call*/) { observer()->synchronize(nullptr, nullptr, nullptr); }

void on_stream_wait(const Call& call) {
  const void* stream = stream_of(parameters<cuStreamSynchronize_params>(call).hStream);
  observer()->synchronize(&stream, nullptr, nullptr);
}

template <typename Parameters>
void on_event_record(const Call& call) {
  const auto& given = parameters<Parameters>(call);
  Locked<Driver>()->event_streams[given.hEvent] = stream_of(given.hStream);
  observer()->event_recorded(given.hEvent);
}

void wait_for_event(CUevent event, const void* const* waiting) {
  if (InsideLibrary::now()) return;  // among its own streams
  const void* awaited = Locked<Driver>()->event_streams[event];
  observer()->synchronize(&awaited, waiting, event);
}

void on_event_wait(const Call& call) {
  wait_for_event(parameters<cuEventSynchronize_params>(call).hEvent, nullptr);
}

void on_stream_waits(const Call& call) {
  const auto& given = parameters<cuStreamWaitEvent_params>(call);
  const void* waiting = stream_of(given.hStream);
  wait_for_event(given.hEvent, &waiting);
}

void on_capture_begin(const Call& call) {
  if (InsideLibrary::now()) return;
  const void* stream = parameters<cuStreamBeginCapture_v2_params>(call).hStream;
  const std::uint64_t graph = Locked<Driver>()->graphs[stream] = new_handle_value();
  observer()->capture(CaptureAction::kBegin, stream, graph);
}

void pass_number(const void* from, const void* to) {
  const Locked<Driver> driver;
  const std::uint64_t graph = driver->graphs[from];
  driver->graphs[to] = graph;
}

void on_capture_end(const Call& call) {
  if (InsideLibrary::now()) return;
  const auto& given = parameters<cuStreamEndCapture_params>(call);
  const std::uint64_t graph = Locked<Driver>()->graphs[given.hStream];
  // A capture into a graph that exists already need not ask for it back.
  if (given.phGraph != nullptr && *given.phGraph != nullptr)
    pass_number(given.hStream, *given.phGraph);
  observer()->capture(CaptureAction::kEnd, given.hStream, graph);
}

template <typename Parameters>
void on_instantiate(const Call& call) {
  pass_number(parameters<Parameters>(call).hGraph, *parameters<Parameters>(call).phGraphExec);
}

// The times of a graph's kernels all come under the number of its launch.
void on_replay(const Call& call) {
  const auto& given = parameters<cuGraphLaunch_params>(call);
  const std::uint64_t graph = Locked<Driver>()->graphs[given.hGraph];
  if (graph != 0) observer()->capture(CaptureAction::kReplay, stream_of(given.hStream), graph);
  launch(call, "Graph", given.hStream);
}

void take(std::uint64_t key, int device, size_t bytes) {
  if (InsideLibrary::now()) return;
  Locked<Driver>()->memory[key] = {device, bytes};
  observer()->memory(device, static_cast<std::int64_t>(bytes));
}

void give_back(std::uint64_t key) {
  const auto given = Locked<Driver>()->memory.extract(key);
  if (!given.empty()) observer()->memory(given.mapped().first, -given.mapped().second);
}

void on_allocate(const Call& call) {
  CUdevice device = 0;
  VRAMCAST_REAL("libcuda", cuCtxGetDevice)(&device);
  const auto& given = parameters<cuMemAlloc_v2_params>(call);
  take(*given.dptr, device, given.bytesize);
}

void on_create(const Call& call) {
  const auto& given = parameters<cuMemCreate_params>(call);
  if (given.prop->location.type != CU_MEM_LOCATION_TYPE_DEVICE) return;
  take(*given.handle, given.prop->location.id, given.size);
}

void on_free(const Call& call) { give_back(parameters<cuMemFree_v2_params>(call).dptr); }

void on_release(const Call& call) { give_back(parameters<cuMemRelease_params>(call).handle); }

const auto& handlers() {
#define VRAMCAST_ON(name, ...) \
  { CUPTI_DRIVER_TRACE_CBID_##name, __VA_ARGS__ }
  static const auto& all = *new std::unordered_map<CUpti_CallbackId, void (*)(const Call&)>{
      VRAMCAST_ON(cuLaunchKernel, on_launch<cuLaunchKernel_params>),
      VRAMCAST_ON(cuLaunchCooperativeKernel, on_launch<cuLaunchCooperativeKernel_params>),
      VRAMCAST_ON(cuLaunchKernelEx, on_configured_launch),
      VRAMCAST_ON(cuMemcpyHtoDAsync_v2, on_copy<cuMemcpyHtoDAsync_v2_params, &kToDevice>),
      VRAMCAST_ON(cuMemcpyDtoHAsync_v2, on_copy<cuMemcpyDtoHAsync_v2_params, &kToHost>),
      VRAMCAST_ON(cuMemcpyDtoDAsync_v2, on_copy<cuMemcpyDtoDAsync_v2_params, &kWithin>),
      VRAMCAST_ON(cuMemcpyAsync, on_copy<cuMemcpyAsync_params, &kWithin>),
      VRAMCAST_ON(cuMemsetD8Async, on_copy<cuMemsetD8Async_params, &kFill>),
      VRAMCAST_ON(cuMemsetD32Async, on_copy<cuMemsetD32Async_params, &kFill>),
      VRAMCAST_ON(cuCtxSynchronize, on_device_wait),
      VRAMCAST_ON(cuCtxSynchronize_v2, on_device_wait),
      VRAMCAST_ON(cuStreamSynchronize, on_stream_wait),
      VRAMCAST_ON(cuEventRecord, on_event_record<cuEventRecord_params>),
      VRAMCAST_ON(cuEventRecordWithFlags, on_event_record<cuEventRecordWithFlags_params>),
      VRAMCAST_ON(cuEventSynchronize, on_event_wait),
      VRAMCAST_ON(cuStreamWaitEvent, on_stream_waits),
      VRAMCAST_ON(cuStreamBeginCapture_v2, on_capture_begin),
      VRAMCAST_ON(cuStreamEndCapture, on_capture_end),
      VRAMCAST_ON(cuGraphInstantiateWithFlags, on_instantiate<cuGraphInstantiateWithFlags_params>),
      VRAMCAST_ON(cuGraphInstantiateWithParams,
                  on_instantiate<cuGraphInstantiateWithParams_params>),
      VRAMCAST_ON(cuGraphLaunch, on_replay),
      VRAMCAST_ON(cuMemAlloc_v2, on_allocate),
      VRAMCAST_ON(cuMemCreate, on_create),
      VRAMCAST_ON(cuMemFree_v2, on_free),
      VRAMCAST_ON(cuMemRelease, on_release)};
#undef VRAMCAST_ON
  return all;
}

void on_call(void* /*data*/, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId id,
             const void* details) {
  const auto& call = *static_cast<const Call*>(details);
  if (call.callbackSite == CUPTI_API_EXIT &&
      *static_cast<const CUresult*>(call.functionReturnValue) == CUDA_SUCCESS) {
    handlers().at(id)(call);
  }
}

// It fails where PyTorch has loaded no CUPTI, or a profiler has subscribed already.
bool listen() {
  const auto subscribe = VRAMCAST_REAL("libcupti", cuptiSubscribe);
  CUpti_SubscriberHandle subscriber = nullptr;
  if (subscribe == nullptr || subscribe(&subscriber, on_call, nullptr) != CUPTI_SUCCESS) {
    return false;
  }
  for (const auto& [id, handler] : handlers()) {
    // An older CUPTI does not know the newer entry points, nor does its driver have them.
    VRAMCAST_REAL("libcupti", cuptiEnableCallback)(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  return true;
}

}  // namespace
}  // namespace vramcast::device

bool vramcast_device_observe(const vramcast::DeviceObserver* observer) {
  namespace device = vramcast::device;
  device::set_observer(observer);
  if (!device::listen()) {
    device::notice(vramcast::NoticeKind::kUnmodelled, "cuptiSubscribe");
    return false;
  }
  if (!device::start_timing()) {
    device::notice(vramcast::NoticeKind::kUnmodelled, "cuptiActivityEnable");
  }
  return true;
}

std::int64_t vramcast_device_settle() {
  vramcast::device::flush_times();
  return 0;
}
