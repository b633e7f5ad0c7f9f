#include "simulator/timing/foreign_work.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace vramcast {
namespace {

double threads_of(const pb::Kernel::Launch& shape) {
  double threads = shape.threads();
  for (const std::uint32_t blocks : shape.grid()) threads *= blocks;
  return threads;
}

// Inductor names a kernel for its kind: pointwise, a reduction in a loop or in registers, a list of
// tensors, or a template.
bool is_inductors(std::string_view name, std::string_view kind) {
  return name.starts_with("triton_") && name.substr(std::size("triton_") - 1).starts_with(kind);
}

}  // namespace

// A product keeps tiles of its operands in shared memory, and more of them than a transpose does.
bool multiplies_matrices(std::string_view name, const pb::Kernel::Launch& shape) {
  constexpr std::uint32_t kLargestTranspose = 32 * 1024;
  return is_inductors(name, "tem") ||
         (!name.starts_with("triton_") && shape.shared_bytes() > kLargestTranspose);
}

bool is_slight(std::string_view name, const pb::Kernel* kernel) {
  constexpr double kOneWave = 1 << 16;
  if (kernel == nullptr || !kernel->has_shape()) return name.starts_with("Mem");
  return !multiplies_matrices(name, kernel->shape()) && threads_of(kernel->shape()) <= kOneWave;
}

Work foreign_work(const Program& program, std::string_view name, const pb::Kernel::Launch& shape,
                  const std::function<double(StorageId)>& growth) {
  const std::set<std::uint32_t> storages(shape.storages().begin(), shape.storages().end());
  if (multiplies_matrices(name, shape) || storages.empty() || *storages.rbegin() == 0) return {};
  // A pointwise kernel touches no more of a table, or of a flat buffer, than its threads can.
  constexpr double kMostForThread = 32;
  const bool is_flat = shape.grid_size() < 2 || shape.grid(1) == 1;
  const double most =
      is_inductors(name, "poi") && is_flat ? threads_of(shape) * kMostForThread : HUGE_VAL;
  StreamingWork work;
  double largest = 0;
  for (const std::uint32_t id : storages) {
    const auto held = static_cast<double>(program.allocation(StorageId{id}).bytes.count());
    const double bytes = std::min(held, most) * growth(StorageId{id});
    work.bytes += bytes;
    largest = std::max(largest, bytes);
  }
  // A fused loss goes through the logits for their sum, again for the gradient, and then writes
  // that in their place.
  if (!name.starts_with("triton_") && name.find("cross_entropy") != name.npos)
    work.bytes += 2 * largest;
  return work;
}

}  // namespace vramcast
