#include "tracer/probe/hollow_storages.h"

#include <ATen/ops/from_blob.h>
#include <sys/mman.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <mutex>
#include <unordered_map>

#include "tracer/preload/untouched_pages.h"
#include "tracer/probe/cpu_twin.h"
#include "tracer/probe/made_up_values.h"

namespace vramcast::probe {
namespace {

constexpr size_t kLeastBufferBytes = size_t{32} << 20U;

using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

struct ListedStorage {
  WeakStorage guard;  // no other storage can take its address meanwhile
  Hollow hollow;
};

std::mutex hollows_mutex;
std::atomic<bool> has_hollows = false;
auto& hollows = *new std::unordered_map<const c10::StorageImpl*, ListedStorage>;

const c10::StorageImpl* key_of(const at::Tensor& tensor) {
  return tensor.storage().unsafeGetStorageImpl();
}

void zero_pages(char* begin, size_t bytes) {
  constexpr std::uintptr_t kPage = 4096;
  const size_t head = std::min(bytes, -reinterpret_cast<std::uintptr_t>(begin) % kPage);
  const size_t whole = (bytes - head) / kPage * kPage;
  std::memset(begin, 0, head);
  if (::madvise(begin + head, whole, MADV_DONTNEED) != 0) std::memset(begin + head, 0, whole);
  std::memset(begin + head + whole, 0, bytes - head - whole);
}

at::Tensor whole_storage(const at::Tensor& tensor) {
  const auto elements =
      static_cast<std::int64_t>(tensor.storage().nbytes()) / tensor.element_size();
  return at::from_blob(tensor.storage().mutable_data(), {elements}, tensor.scalar_type());
}

// Weights are positive, as a variance must be, and each row of them adds up to about 1.
void make_up_storage(const at::Tensor& tensor, Provenance provenance) {
  const at::Tensor whole = whole_storage(tensor);
  make_up_into(whole, {1}, 0, tensor.scalar_type());
  if (provenance == Provenance::kAbsent && tensor.dim() > 1 && tensor.numel() > 0 &&
      tensor.is_floating_point() && tensor.element_size() > 1) {
    whole.mul_(2.0 * static_cast<double>(tensor.size(0)) / static_cast<double>(tensor.numel()));
  }
}

}  // namespace

std::optional<Hollow> hollow_of(const at::Tensor& tensor) {
  if (!has_hollows || !tensor.is_cpu() || !is_plain(tensor)) return std::nullopt;
  const std::lock_guard lock(hollows_mutex);
  const auto found = hollows.find(key_of(tensor));
  return found == hollows.end() ? std::nullopt : std::optional(found->second.hollow);
}

void set_hollow(const at::Tensor& tensor, const Hollow& hollow) {
  const std::optional<Hollow> before = hollow_of(tensor);
  if (!hollow.has_values && (!before || before->has_values) && tensor.storage().nbytes() > 0) {
    zero_pages(static_cast<char*>(tensor.storage().mutable_data()), tensor.storage().nbytes());
  }
  static size_t sweep_at = 0;
  const std::lock_guard lock(hollows_mutex);
  if (hollows.size() >= sweep_at) {
    std::erase_if(hollows, [](const auto& one) { return one.second.guard.expired(); });
    sweep_at = 2 * hollows.size() + 1;
  }
  hollows.insert_or_assign(key_of(tensor),
                           ListedStorage{tensor.storage().getWeakStorageImpl(), hollow});
  has_hollows = true;
}

void forget_hollow(const at::Tensor& tensor) {
  const std::lock_guard lock(hollows_mutex);
  hollows.erase(key_of(tensor));
}

void fill_hollow(const at::Tensor& tensor) {
  const std::optional<Hollow> hollow = hollow_of(tensor);
  if (!hollow || hollow->has_values) return;
  const HostScope scope;
  if (hollow->derivation) {
    const at::Storage values = hollow->derivation->run();
    std::memcpy(tensor.storage().mutable_data(), values.data(),
                std::min(values.nbytes(), tensor.storage().nbytes()));
  } else {
    make_up_storage(tensor, hollow->provenance);
  }
  if (hollow->provenance < Provenance::kAbsent) return forget_hollow(tensor);
  set_hollow(tensor, {hollow->provenance, nullptr, true});
}

bool is_past_allowance(const at::Tensor& tensor) {
  constexpr size_t kAllowance = size_t{256} << 20U;
  static size_t written = 0;
  const std::lock_guard lock(hollows_mutex);
  if (written + tensor.nbytes() > kAllowance) return true;
  written += tensor.nbytes();
  return false;
}

bool covers_storage(const at::Tensor& tensor) {
  return tensor.is_non_overlapping_and_dense() && tensor.nbytes() == tensor.storage().nbytes();
}

bool is_unused_buffer(const at::Tensor& tensor) {
  constexpr double kMostly = 0.75;
  const size_t bytes = tensor.storage().nbytes();
  if (!tensor.is_floating_point() || bytes < kLeastBufferBytes) return false;
  const auto address = reinterpret_cast<std::uintptr_t>(tensor.storage().data());
  return UntouchedPages(::getpid(), address, bytes).share_of(address, bytes) > kMostly;
}

bool is_untouched(const at::Tensor& tensor) {
  constexpr size_t kPage = UntouchedPages::kPageBytes;
  const size_t bytes = tensor.nbytes();
  if (bytes < kLeastBufferBytes || !tensor.is_non_overlapping_and_dense()) return false;
  // Each end shares its page with other data.
  const std::string_view all(static_cast<const char*>(tensor.const_data_ptr()), bytes);
  const auto start = reinterpret_cast<std::uintptr_t>(all.data());
  const size_t head = -start % kPage;
  const size_t inner = (bytes - head) / kPage * kPage;
  return all.substr(0, head).find_first_not_of('\0') == all.npos &&
         all.substr(head + inner).find_first_not_of('\0') == all.npos &&
         UntouchedPages(::getpid(), start + head, inner).share_of(start + head, inner) == 1;
}

void release_pages(const at::Tensor& tensor) {
  zero_pages(static_cast<char*>(tensor.data_ptr()), tensor.nbytes());
}

}  // namespace vramcast::probe
