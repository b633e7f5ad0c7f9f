// With the virtual device behind it, this passes for a machine with a GPU, so that the watcher's
// wiring is tested where there is none. Every kernel "runs" for a microsecond.

#include <cupti.h>
#include <dlfcn.h>

#include <cstring>
#include <mutex>
#include <set>
#include <vector>

namespace {

CUpti_CallbackFunc subscriber = nullptr;
CUpti_BuffersCallbackRequestFunc request_buffer = nullptr;
CUpti_BuffersCallbackCompleteFunc complete_buffer = nullptr;
auto& enabled = *new std::set<CUpti_CallbackId>;
auto& kernels = *new std::vector<CUpti_ActivityKernel9>;
std::mutex kernels_mutex;

void announce(CUpti_CallbackId id, const void* parameters, std::uint32_t correlation = 0) {
  CUresult result = CUDA_SUCCESS;
  CUpti_CallbackData call{};
  call.functionParams = parameters;
  call.functionReturnValue = &result;
  call.symbolName = "mock kernel";
  call.correlationId = correlation;
  for (const auto site : {CUPTI_API_ENTER, CUPTI_API_EXIT}) {
    call.callbackSite = site;
    if (enabled.contains(id)) subscriber(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, id, &call);
  }
}

template <typename Function>
Function next(Function /*like*/, const char* name) {
  return reinterpret_cast<Function>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter, bugprone-reserved-identifier)
extern "C" {

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc callback, void*) {
  subscriber = callback;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain,
                                CUpti_CallbackId id) {
  enabled.insert(id);
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc request,
                                           CUpti_BuffersCallbackCompleteFunc complete) {
  request_buffer = request;
  complete_buffer = complete;
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityEnable(CUpti_ActivityKind) { return CUPTI_SUCCESS; }

CUptiResult cuptiActivityFlushAll(uint32_t) {
  for (const CUpti_ActivityKernel9& kernel : kernels) {
    uint8_t* buffer = nullptr;
    size_t room = 0;
    size_t most_records = 0;
    request_buffer(&buffer, &room, &most_records);
    std::memcpy(buffer, &kernel, sizeof kernel);
    complete_buffer(nullptr, 0, buffer, room, sizeof kernel);
  }
  return CUPTI_SUCCESS;
}

CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t, CUpti_Activity** record) {
  if (*record != nullptr) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(buffer);
  return CUPTI_SUCCESS;
}

cudaError_t cudaMalloc(void** address, size_t bytes) {
  const cudaError_t status =
      next<cudaError_t (*)(void**, size_t)>(nullptr, "cudaMalloc")(address, bytes);
  const cuMemAlloc_v2_params parameters = {reinterpret_cast<CUdeviceptr*>(address), bytes};
  if (status == cudaSuccess) announce(CUPTI_DRIVER_TRACE_CBID_cuMemAlloc_v2, &parameters);
  return status;
}

cudaError_t cudaFree(void* address) {
  const cuMemFree_v2_params parameters = {reinterpret_cast<CUdeviceptr>(address)};
  announce(CUPTI_DRIVER_TRACE_CBID_cuMemFree_v2, &parameters);
  return next(&cudaFree, "cudaFree")(address);
}

// As a library does that captures into a graph of its own, and so asks for none back.
void mock_capture_without_graph() {
  const cuStreamBeginCapture_v2_params begin = {};
  announce(CUPTI_DRIVER_TRACE_CBID_cuStreamBeginCapture_v2, &begin);
  const cuStreamEndCapture_params end = {};
  announce(CUPTI_DRIVER_TRACE_CBID_cuStreamEndCapture, &end);
}

cudaError_t __cudaPopCallConfiguration(void* grid, void* block, size_t* shared_bytes,
                                       CUstream* stream) {
  const cudaError_t status =
      next(&__cudaPopCallConfiguration, __func__)(grid, block, shared_bytes, stream);
  const std::lock_guard lock(kernels_mutex);
  CUpti_ActivityKernel9& kernel = kernels.emplace_back();
  kernel.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  kernel.correlationId = static_cast<std::uint32_t>(kernels.size());
  kernel.start = 5000;
  kernel.end = 6000;
  cuLaunchKernel_params parameters{};
  parameters.hStream = *stream;
  announce(CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &parameters, kernel.correlationId);
  return status;
}

}  // extern "C"
// NOLINTEND(readability-named-parameter, bugprone-reserved-identifier)
