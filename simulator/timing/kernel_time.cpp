#include "simulator/timing/kernel_time.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "simulator/rules.h"

namespace vramcast {
namespace {

constexpr std::int64_t kVolta = 70;
constexpr std::int64_t kHopper = 90;

// The shapes of the tiles that cuBLAS and cuDNN choose from, either way round.
constexpr std::array<std::pair<double, double>, 7> kTiles = {
    {{256, 128}, {128, 128}, {128, 64}, {64, 64}, {128, 32}, {64, 32}, {128, 16}}};

// With too few tiles, each is cut along k, into parts of at least this depth, to make a few waves.
constexpr double kLeastDepth = 128;
constexpr double kWavesOfSplit = 4;

double element_bytes_of(Math math) {
  if (math == Math::kFp64) return 8;
  if (math == Math::kFp8 || math == Math::kInt8) return 1;
  return math == Math::kFp32 || math == Math::kTf32 ? 4 : 2;
}

// Tensor cores multiply bytes at twice the rate of halves. On Hopper, cuBLASLt's int8 kernels were
// measured at the rate of bf16. A packed 4-bit type counts as bytes, of which it has half as many.
double rate_over_halves(Math math, std::int64_t capability) {
  constexpr std::int64_t kTuring = 75;
  constexpr std::int64_t kAda = 89;
  if (math == Math::kFp8) return capability >= kAda ? 2 : 1;
  return math == Math::kInt8 && capability >= kTuring && capability != kHopper ? 2 : 1;
}

}  // namespace

KernelTimer::KernelTimer(const Gpu& gpu, const KernelConstants& constants)
    : gpu_(gpu),
      constants_(constants),
      multiprocessors_(static_cast<double>(gpu.card.multiprocessors)),
      hertz_(static_cast<double>(gpu.card.clock_khz) * 1e3),
      sustained_(std::pow(std::min(gpu.rates.power / constants.power_knee, 1.0),
                          constants.power_exponent)) {}

bool KernelTimer::uses_tensor_cores(Math math) const {
  if (math == Math::kTf32) return gpu_.rates.tf32 > 0;
  // bfloat16 came to tensor cores with Ampere.
  const bool is_narrow =
      math == Math::kBf16 ? gpu_.card.compute_capability >= kAmpere : element_bytes_of(math) <= 2;
  return is_narrow && gpu_.rates.fp16 > 0;
}

double KernelTimer::nominal(Math math) const {
  const Rates& rates = gpu_.rates;
  if (!uses_tensor_cores(math)) return math == Math::kFp64 ? rates.fp64 : rates.fp32;
  return math == Math::kTf32 ? rates.tf32
                             : rates.fp16 * rate_over_halves(math, gpu_.card.compute_capability);
}

double KernelTimer::peak(Math math) const {
  const Rates& rates = gpu_.rates;
  if (uses_tensor_cores(math)) return sustained_ * nominal(math);
  if (math == Math::kFp64) return rates.fp64;
  const std::int64_t capability = gpu_.card.compute_capability;
  if (capability < kVolta) return sustained_ * rates.fp32 / constants_.old_lanes;
  return sustained_ * rates.fp32 / (capability > kAmpere ? constants_.shared_lanes : 1);
}

// The library is taken to find the best tile. Each multiprocessor works through its share of them.
double KernelTimer::tiled_cycles(const ProductWork& work,
                                 const KernelConstants::Product& kind) const {
  const double each_cycle = peak(work.math) / (multiprocessors_ * hertz_);
  const double element = element_bytes_of(work.math);
  const auto [shorter, longer] = std::minmax(work.m, work.n);
  double least = HUGE_VAL;
  for (const auto& [rows, columns] : kTiles) {
    const double tiles = work.count * std::ceil(longer / rows) * std::ceil(shorter / columns);
    const double each_depth =
        2 * rows * columns * kind.slowdown / each_cycle + (rows + columns) * element * kind.feed;
    const double fixed = rows * columns * kind.epilogue + kind.start;
    const double most_parts =
        !work.may_split ? 1
                        : std::min(kWavesOfSplit * multiprocessors_ / tiles, work.k / kLeastDepth);
    for (const double parts : {1.0, std::max(std::floor(most_parts), 1.0)}) {
      const double full = tiles * parts / multiprocessors_;
      const double waves = std::max(full + constants_.last_wave * (std::ceil(full) - full), 1.0);
      least = std::min(least, waves * (each_depth * work.k / parts + fixed));
    }
  }
  return least;
}

// On Hopper and the larger Blackwell, tensor cores at full work draw more than the board may. On an
// H100, products of a third of a millisecond ran at 824 TFLOP/s, and those of three at 696. Power
// goes with the cube of the clock, so a board with less of it ends up slower still.
double KernelTimer::throttled(double seconds) const {
  constexpr double kUnthrottledSeconds = 3e-4;
  constexpr double kLastingShare = 696.0 / 824;
  constexpr std::int64_t kFirstOfDesktops = 120;
  const std::int64_t capability = gpu_.card.compute_capability;
  const bool is_dense = capability >= kHopper && capability < kFirstOfDesktops;
  if (!is_dense || seconds <= kUnthrottledSeconds) return seconds;
  const double share = kLastingShare * std::min(std::cbrt(gpu_.rates.power) / sustained_, 1.0);
  return kUnthrottledSeconds + (seconds - kUnthrottledSeconds) / share;
}

double KernelTimer::memory_time(double bytes, double passes) const {
  const auto cache = static_cast<double>(gpu_.card.l2_bytes);
  const double cached = cache * cache / (cache * cache + bytes * bytes + 1);
  return bytes * passes / gpu_.rates.memory * (1 - constants_.cache * cached);
}

// The longer hides most of the shorter, and is taken for the cause of the whole.
KernelTime KernelTimer::overlapped(double compute, double memory) const {
  const double both =
      std::pow(std::pow(compute, constants_.overlap) + std::pow(memory, constants_.overlap),
               1 / constants_.overlap);
  return {.compute = compute > memory ? both : 0,
          .memory = compute > memory ? 0 : both,
          .overhead = constants_.shortest_kernel};
}

KernelTime KernelTimer::time_of(const ProductWork& work) const {
  const bool is_tensor = uses_tensor_cores(work.math);
  const auto& kind = (is_tensor ? constants_.tensor : constants_.plain).at(work.kind);
  double compute = tiled_cycles(work, kind) / hertz_;
  if (is_tensor && work.kind == ProductWork::kMatmul) compute = throttled(compute);
  if (is_tensor && !work.is_aligned) compute *= constants_.unaligned;
  if (!is_tensor && work.patch_area > 0)
    compute *= std::min(constants_.shortcut * work.patch_area, 1.0);
  if (work.skips_outputs) compute *= constants_.skipped_outputs;
  KernelTime time = overlapped(compute, memory_time(work.bytes, kind.passes));
  if (is_tensor && work.is_channels_first) {
    constexpr double kCopies = 3;  // of the two operands and the result
    time.memory += memory_time(2 * work.bytes, constants_.layout_passes);
    time.overhead += kCopies * constants_.shortest_kernel;
    time.launches += kCopies;
  }
  // Turns wait for each other within one call, where no graph can help.
  if (work.turns > 1) time.compute += std::exchange(time.overhead, 0);
  return time.times(work.turns);
}

KernelTime KernelTimer::time_of(const StreamingWork& work) const {
  const KernelConstants::Streaming& kind = constants_.streaming.at(work.kind);
  const double restarts = work.run > 0 ? 1 + kind.run / work.run : 1;
  const double waits = work.blocks > 0 ? 1 + kind.blocks * multiprocessors_ / work.blocks : 1;
  const double compute = work.elements * kind.cycles / (multiprocessors_ * hertz_);
  KernelTime time =
      overlapped(compute * restarts * waits, memory_time(work.bytes, kind.passes) * waits);
  // Outside a convolution the cycles go to addresses, loads and stores, not to arithmetic.
  if (work.kind < StreamingWork::kDepthwise) time.memory += std::exchange(time.compute, 0);
  return time;
}

std::uint32_t planned_call_operators(std::uint32_t parts) {
  return rules().planned_call_operators + parts * rules().planned_part_operators;
}

double host_copy_rate(const Rates& rates) {
  constexpr double kOfNominal = 0.75;  // tests/gpu/h100/libraries/host_link.json has 0.72 and 0.79
  return rates.host_link * kOfNominal;
}

KernelTime KernelTimer::operator()(const Work& work) const {
  if (const auto* product = std::get_if<ProductWork>(&work)) return time_of(*product);
  if (const auto* streaming = std::get_if<StreamingWork>(&work)) return time_of(*streaming);
  if (const auto* collective = std::get_if<CollectiveWork>(&work)) {
    return {.link = collective_seconds(*collective, links_)};
  }
  KernelTime time = {.overhead = constants_.shortest_kernel};
  if (const auto* transfer = std::get_if<TransferWork>(&work)) {
    const Rates& rates = gpu_.rates;
    time.link =
        transfer->bytes / (transfer->is_between_gpus ? links_.stated.value_or(rates.peer_link)
                                                     : host_copy_rate(rates));
  }
  return time;
}

}  // namespace vramcast
