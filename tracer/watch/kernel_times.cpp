#include "tracer/watch/kernel_times.h"

#include <cupti.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "tracer/preload/listeners.h"
#include "tracer/preload/real_function.h"

namespace vramcast::device {
namespace {

// About a hundred steps of a ResNet. Later ones would only make the trace grow.
constexpr std::uint32_t kMostTimed = 250'000;
constexpr size_t kBufferBytes = size_t{4} << 20U;
constexpr std::array kKinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                               CUPTI_ACTIVITY_KIND_MEMSET};

std::atomic<bool> timing = false;
std::atomic<std::uint32_t> launches_seen = 0;

void give_buffer(std::uint8_t** buffer, size_t* bytes, size_t* most_records) {
  *buffer = static_cast<std::uint8_t*>(std::calloc(kBufferBytes, 1));
  *bytes = *buffer == nullptr ? 0 : kBufferBytes;
  *most_records = 0;
}

// Each release of CUPTI appends fields to these records, and leaves the first ones in place.
void take_buffer(CUcontext /*context*/, std::uint32_t /*stream*/, std::uint8_t* buffer,
                 size_t /*room*/, size_t bytes) {
  std::vector<std::uint32_t> launches;
  std::vector<std::int64_t> nanoseconds;
  const auto add = [&](const auto* record) {
    if (record->start == 0 || record->end < record->start) return;
    launches.push_back(record->correlationId);
    nanoseconds.push_back(static_cast<std::int64_t>(record->end - record->start));
  };
  const auto next = VRAMCAST_REAL("libcupti", cuptiActivityGetNextRecord);
  for (CUpti_Activity* record = nullptr; next(buffer, bytes, &record) == CUPTI_SUCCESS;) {
    if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
      add(reinterpret_cast<const CUpti_ActivityKernel9*>(record));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
      add(reinterpret_cast<const CUpti_ActivityMemcpy5*>(record));
    } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
      add(reinterpret_cast<const CUpti_ActivityMemset4*>(record));
    }
  }
  std::free(buffer);
  if (launches_seen < 2 * kMostTimed) {
    observer()->kernel_times(launches.data(), nanoseconds.data(), launches.size());
  }
}

}  // namespace

bool start_timing() {
  timing = VRAMCAST_REAL("libcupti", cuptiActivityRegisterCallbacks)(give_buffer, take_buffer) ==
           CUPTI_SUCCESS;
  for (const CUpti_ActivityKind kind : kKinds) {
    timing = timing && VRAMCAST_REAL("libcupti", cuptiActivityEnable)(kind) == CUPTI_SUCCESS;
  }
  return timing;
}

std::uint32_t timed_launch(std::uint32_t correlation) {
  if (!timing || launches_seen >= 2 * kMostTimed) return 0;
  return ++launches_seen <= kMostTimed ? correlation : 0;
}

void flush_times() {
  if (timing) VRAMCAST_REAL("libcupti", cuptiActivityFlushAll)(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
}

}  // namespace vramcast::device
