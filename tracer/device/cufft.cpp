// cuFFT, as PyTorch uses it: it allocates each plan's work area itself.

#include <cufftXt.h>

#include <map>

#include "tracer/device/device.h"
#include "tracer/device/memory.h"
#include "tracer/device/streams.h"

using namespace vramcast::device;  // NOLINT(google-build-using-namespace)

namespace {

// What a plan keeps for itself. pytorch/pytorch#94893 measured 212 MB with 32 plans and 2,222 MB
// with 4,096.
constexpr size_t kPlanBytes = size_t{512} << 10U;

struct FftPlans {
  std::map<cufftHandle, cudaStream_t> streams;
  std::map<cufftHandle, int> devices;  // of those that have been made
  cufftHandle last = 0;
};

// Other lengths go through Bluestein's algorithm.
bool has_small_factors(long long length) {
  constexpr long long kLargestRadix = 127;
  for (long long factor = 2; factor <= kLargestRadix; ++factor) {
    while (length > 1 && length % factor == 0) length /= factor;
  }
  return length <= 1;
}

}  // namespace

// NOLINTBEGIN(readability-named-parameter): what is not named is not looked at.
extern "C" {

cufftResult cufftCreate(cufftHandle* plan) {
  if (card() == nullptr || plan == nullptr) return CUFFT_SETUP_FAILED;
  const Locked<FftPlans> plans;
  plans->streams[*plan = ++plans->last] = nullptr;
  return CUFFT_SUCCESS;
}

cufftResult cufftDestroy(cufftHandle plan) {
  const auto made = Locked<FftPlans>()->devices.extract(plan);
  if (!made.empty()) return_capacity(made.mapped(), kPlanBytes);
  return Locked<FftPlans>()->streams.erase(plan) == 1 ? CUFFT_SUCCESS : CUFFT_INVALID_PLAN;
}

cufftResult cufftSetStream(cufftHandle plan, cudaStream_t stream) {
  Locked<FftPlans>()->streams[plan] = stream;
  return CUFFT_SUCCESS;
}

cufftResult cufftSetAutoAllocation(cufftHandle, int) { return CUFFT_SUCCESS; }

cufftResult cufftSetWorkArea(cufftHandle, void*) { return CUFFT_SUCCESS; }

// cuFFT's manual gives the work area as one complex copy of the data, and eight at worst.
cufftResult cufftXtMakePlanMany(cufftHandle plan, int rank, long long* lengths, long long*,
                                long long, long long, cudaDataType, long long*, long long,
                                long long, cudaDataType, long long batch, size_t* bytes,
                                cudaDataType type) {
  if (lengths == nullptr || bytes == nullptr) return CUFFT_INVALID_VALUE;
  notice(vramcast::NoticeKind::kApproximated, "cufftXtMakePlanMany");
  if (!take_capacity(current_device(), kPlanBytes)) return CUFFT_ALLOC_FAILED;
  Locked<FftPlans>()->devices[plan] = current_device();
  long long elements = batch;
  bool is_direct = true;
  for (int i = 0; i < rank; ++i) {
    elements *= lengths[i];
    is_direct = is_direct && has_small_factors(lengths[i]);
  }
  const size_t element_bytes = type == CUDA_C_64F ? 16 : (type == CUDA_C_32F ? 8 : 4);
  *bytes = static_cast<size_t>(elements) * element_bytes * (is_direct ? 1 : 8);
  return CUFFT_SUCCESS;
}

cufftResult cufftXtExec(cufftHandle plan, void*, void*, int) {
  cudaStream_t stream = Locked<FftPlans>()->streams[plan];
  launch("cufftXtExec", stream);
  return CUFFT_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-named-parameter)
