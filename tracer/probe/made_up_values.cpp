#include "tracer/probe/made_up_values.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <atomic>
#include <cmath>
#include <cstring>
#include <map>
#include <mutex>

#include "tracer/preload/made_up_period.h"
#include "tracer/probe/known_values.h"
#include "tracer/probe/operands.h"

namespace vramcast::probe {
namespace {

// Multiples of the golden ratio cover the range evenly, however few are taken.
double scattered(std::int64_t number) {
  constexpr double kGoldenRatio = 0.6180339887498949;
  return std::fmod(static_cast<double>(number + 1) * kGoldenRatio, 1.0);
}

// One period of what a tensor of `source` holds, converted to `type`.
const at::Tensor& period_of(c10::ScalarType source, c10::ScalarType type) {
  static std::mutex mutex;
  static auto& periods = *new std::map<std::pair<c10::ScalarType, c10::ScalarType>, at::Tensor>;
  const std::lock_guard lock(mutex);
  at::Tensor& period = periods[{source, type}];
  if (period.defined()) return period;
  const at::Tensor numbers = at::empty({kMadeUpPeriod}, at::kDouble);
  const bool integral = c10::isIntegralType(source, /*includeBool=*/false);
  for (std::int64_t i = 0; i < kMadeUpPeriod; ++i) {
    // Short of both ends, which half precision would round to.
    numbers.data_ptr<double>()[i] = integral ? 0 : 0.01 + 0.98 * scattered(i);
  }
  try {
    return period = numbers.to(source).to(type);
  } catch (const c10::Error&) {
    // A packed or quantized type, to which nothing converts.
    period = at::empty({kMadeUpPeriod}, type);
    std::memset(period.data_ptr(), 0, period.nbytes());
    return period;
  }
}

void write_row(char* to, std::int64_t count, std::int64_t to_stride, const at::Tensor& period,
               std::int64_t offset, std::int64_t stride) {
  const std::int64_t bytes = period.element_size();
  const char* from = static_cast<const char*>(period.const_data_ptr());
  for (std::int64_t i = 0; i < count;) {
    const std::int64_t at = (offset + i * stride) % kMadeUpPeriod;
    const std::int64_t together =
        stride == 1 && to_stride == 1 ? std::min(count - i, kMadeUpPeriod - at) : 1;
    std::memcpy(to + i * to_stride * bytes, from + at * bytes, together * bytes);
    i += together;
  }
}

void write_block(char* to, at::IntArrayRef sizes, at::IntArrayRef to_strides,
                 const at::Tensor& period, std::int64_t offset, at::IntArrayRef strides) {
  if (sizes.empty()) return write_row(to, 1, 1, period, offset, 1);
  if (sizes.size() == 1) return write_row(to, sizes[0], to_strides[0], period, offset, strides[0]);
  for (std::int64_t i = 0; i < sizes[0]; ++i) {
    write_block(to + i * to_strides[0] * period.element_size(), sizes.slice(1), to_strides.slice(1),
                period, offset + i * strides[0], strides.slice(1));
  }
}

int guess_leaning = 0;

// From 1 down to about 0.6 after a million.
double next_lone_value() {
  constexpr double kHigh = 32;
  constexpr double kLow = 1e-3;
  static std::atomic<std::int64_t> made = 0;
  const double leaned = guess_leaning > 0 ? kHigh : kLow;
  return (guess_leaning == 0 ? 1 : leaned) / (1 + std::log1p(static_cast<double>(made++)) / 20);
}

// The tensor with that dimension last, and its length.
std::pair<at::Tensor, std::int64_t> by_rows(const at::Tensor& host,
                                            std::optional<std::int64_t> dimension) {
  if (!dimension || host.dim() == 0) return {host.unsqueeze(-1), 1};
  return {host.movedim(*dimension, -1), host.size(*dimension)};
}

}  // namespace

void lean_guesses(int leaning) { guess_leaning = leaning; }

void make_up(const at::Tensor& tensor) {
  const c10::ScalarType type = tensor.scalar_type();
  const std::int64_t bytes = tensor.element_size();
  const char* storage = static_cast<const char*>(storage_address(tensor));
  const bool is_lone = tensor.storage().nbytes() == static_cast<size_t>(bytes);
  const at::Tensor& period = period_of(type, type);
  Region(tensor).complete([&](Span gap) {
    if (is_lone && (type == c10::kBool || c10::isFloatingType(type))) {
      // Nothing tells what a lone condition asks, and most ask whether something is wrong.
      at::from_blob(gap.begin, {}, type).fill_(type == c10::kBool ? 0 : next_lone_value());
    } else {
      write_row(gap.begin, (gap.end - gap.begin) / bytes, 1, period, (gap.begin - storage) / bytes,
                1);
    }
  });
}

void make_up_into(const at::Tensor& host, at::IntArrayRef strides, std::int64_t offset,
                  c10::ScalarType source_type) {
  write_block(static_cast<char*>(host.data_ptr()), host.sizes(), host.strides(),
              period_of(source_type, host.scalar_type()), offset, strides);
}

at::Tensor made_up_sample(c10::ScalarType type) {
  constexpr std::int64_t kSampled = 256;
  return period_of(type, type).narrow(0, 0, kSampled).clone();
}

void spread_indices(const at::Tensor& host, std::int64_t choices,
                    std::optional<std::int64_t> dimension) {
  static std::atomic<std::int64_t> calls = 0;
  const auto [rows, length] = by_rows(host, dimension);
  const std::int64_t width = std::clamp<std::int64_t>(
      guess_leaning > 0 ? length : std::max(host.numel(), choices / 2), 1, choices);
  const auto turn = static_cast<std::int64_t>(scattered(calls++) * static_cast<double>(width));
  rows.copy_(at::arange(turn, turn + host.numel(), at::kLong)
                 .remainder_(width)
                 .add_((choices - width) / 2)
                 .view(rows.sizes()));
}

void ranked_values(const at::Tensor& host, std::optional<std::int64_t> dimension, bool descending) {
  const auto [rows, length] = by_rows(host, dimension);
  const at::Tensor rising = at::arange(1, length + 1, at::kDouble).div_(2 * (length + 1)).add_(0.5);
  rows.copy_(descending ? rising.flip(0) : rising);
}

}  // namespace vramcast::probe
