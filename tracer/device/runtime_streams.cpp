// The CUDA runtime: streams, events and graphs.

#include <map>

#include "tracer/device/device.h"
#include "tracer/device/runtime_status.h"
#include "tracer/device/streams.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

struct Priorities {
  std::map<cudaStream_t, int> by_stream;
};

std::uint64_t number(const void* graph) { return reinterpret_cast<std::uintptr_t>(graph); }

}  // namespace

extern "C" {

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  if (least != nullptr) *least = 0;
  if (greatest != nullptr) *greatest = -5;
  return cudaSuccess;
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned /*flags*/, int priority) {
  auto* created = new_handle<cudaStream_t>();
  Locked<Priorities>()->by_stream[created] = priority;
  return answer(stream, created);
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaStreamCreateWithFlags(stream, 0); }

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return succeed_if(Locked<Priorities>()->by_stream.erase(stream) == 1,
                    cudaErrorInvalidResourceHandle);
}

cudaError_t cudaStreamGetPriority(cudaStream_t stream, int* priority) {
  return answer(priority, Locked<Priorities>()->by_stream[stream]);
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return succeed_if(synchronize_stream(stream), cudaErrorStreamCaptureUnsupported);
}

cudaError_t cudaStreamQuery(cudaStream_t stream) {
  return capture_of(stream) ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  wait_for_event(stream, event);
  return cudaSuccess;
}

cudaError_t cudaLaunchHostFunc(cudaStream_t stream, cudaHostFn_t function, void* data) {
  if (!capture_of(stream)) function(data);
  return cudaSuccess;
}

cudaError_t cudaStreamAddCallback(cudaStream_t stream, cudaStreamCallback_t callback, void* data,
                                  unsigned /*flags*/) {
  if (capture_of(stream)) return fail(cudaErrorStreamCaptureUnsupported);
  callback(stream, cudaSuccess, data);
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  return answer(event, new_handle<cudaEvent_t>());
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaEventCreateWithFlags(event, 0); }

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  forget_event(event);
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  record_event(event, stream);
  return cudaSuccess;
}

cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned /*flags*/) {
  return cudaEventRecord(event, stream);
}

cudaError_t cudaEventQuery(cudaEvent_t /*event*/) { return cudaSuccess; }

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return succeed_if(synchronize_event(event), cudaErrorCapturedEvent);
}

// Not zero, because programs divide by it.
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t /*start*/, cudaEvent_t /*end*/) {
  notice(vramcast::NoticeKind::kApproximated, "cudaEventElapsedTime");
  return answer(milliseconds, 1);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
  if (mode == nullptr) return fail(cudaErrorInvalidValue);
  std::swap(current, *mode);
  return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  return succeed_if(begin_capture(stream), cudaErrorIllegalState);
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  const std::optional<Capture> capture = end_capture(stream);
  if (!capture) return fail(cudaErrorIllegalState);
  if (capture->spoiled) return fail(cudaErrorStreamCaptureInvalidated);
  return answer(graph, reinterpret_cast<cudaGraph_t>(capture->graph));  // NOLINT(*-int-to-ptr)
}

cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  const std::optional<Capture> capture = capture_of(stream);
  if (!capture) return answer(status, cudaStreamCaptureStatusNone);
  return answer(status, capture->spoiled ? cudaStreamCaptureStatusInvalidated
                                         : cudaStreamCaptureStatusActive);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t* nodes, size_t* count) {
  if (nodes == nullptr) return answer(count, launches_in(number(graph)));
  notice(vramcast::NoticeKind::kUnmodelled, "cudaGraphGetNodes");
  return fail(cudaErrorNotSupported);
}

// An executable graph is known by the same number as its graph.
cudaError_t cudaGraphInstantiate(cudaGraphExec_t* executable, cudaGraph_t graph,
                                 unsigned long long /*flags*/) {
  return answer(executable, reinterpret_cast<cudaGraphExec_t>(graph));
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* executable, cudaGraph_t graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t executable, cudaStream_t stream) {
  replay(number(executable), stream);
  return cudaSuccess;
}

cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* /*held*/, cudaHostFn_t /*destroy*/,
                                 unsigned /*references*/, unsigned /*flags*/) {
  return answer(object, new_handle<cudaUserObject_t>());
}

cudaError_t cudaGraphDestroy(cudaGraph_t /*graph*/) { return cudaSuccess; }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t /*executable*/) { return cudaSuccess; }

}  // extern "C"
