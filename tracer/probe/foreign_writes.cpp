#include "tracer/probe/foreign_writes.h"

#include <ATen/ops/from_blob.h>
#include <c10/util/flat_hash_map.h>

#include <cstring>
#include <map>
#include <mutex>
#include <set>

#include "tracer/probe/cpu_twin.h"
#include "tracer/probe/shadow_limits.h"
#include "tracer/recorder/recorder.h"

namespace vramcast::probe {
namespace {

struct GraphWrites {
  std::set<std::pair<char*, char*>> certain, possible;
  bool anywhere = false;
};

std::mutex foreign_mutex;
auto& block_ends = *new ska::flat_hash_map<char*, char*>;
auto& writes_by_graph = *new std::map<std::uint64_t, GraphWrites>;

std::optional<c10::ScalarType> scalar_type(Transfer::Element element) {
  constexpr std::array kTypes = {at::kByte,     at::kInt,   at::kLong,  at::kHalf,
                                 at::kBFloat16, at::kFloat, at::kDouble};
  if (element == Transfer::Element::kOther) return std::nullopt;
  return kTypes.at(static_cast<size_t>(element) - 1);
}

double expert_load = 1;

// The peers' counts are raised so that all of them together are `expert_load` times the mean.
void load_counts(const Transfer& transfer, c10::ScalarType type) {
  const HostScope scope;
  const auto count = static_cast<std::int64_t>(transfer.bytes / c10::elementSize(type));
  const double copies = transfer.copies;
  const double factor =
      transfer.own_copy < 0 ? expert_load : (expert_load * copies - 1) / (copies - 1);
  for (int copy = 0; copy < transfer.copies; ++copy) {
    if (copy == transfer.own_copy) continue;
    const at::Tensor counts = at::from_blob(
        static_cast<char*>(transfer.destination) + copy * transfer.bytes, {count}, type);
    counts.copy_(counts.to(at::kDouble).mul_(factor).ceil_());
  }
}

// Tokens' own indices travel too, and there are far more of those.
bool may_be_counts(const Transfer& transfer, Contents contents) {
  constexpr size_t kMostBytes = 8192;
  return transfer.is_from_peers && contents != Contents::kKnown && transfer.bytes <= kMostBytes &&
         (transfer.element == Transfer::Element::kInt32 ||
          transfer.element == Transfer::Element::kInt64);
}

}  // namespace

void load_experts(double load) { expert_load = load; }

std::optional<std::string> values_in(const at::Tensor& tensor) {
  if (!has_values(contents_of(tensor))) return std::nullopt;
  return std::string(static_cast<const char*>(tensor.const_data_ptr()), tensor.nbytes());
}

void give_values(const at::Tensor& tensor, const std::string& bytes, bool are_known) {
  TORCH_CHECK(bytes.size() == tensor.nbytes(), "the message is not of the tensor's size");
  std::memcpy(const_cast<void*>(tensor.const_data_ptr()), bytes.data(), bytes.size());
  if (tensor.is_cuda()) Region(tensor).now_holds(are_known ? Contents::kKnown : Contents::kGuessed);
}

void block_allocated(Span block) {
  const std::lock_guard lock(foreign_mutex);
  block_ends[block.begin] = block.end;
}

void block_freed(Span block) {
  forget(block);
  const std::lock_guard lock(foreign_mutex);
  block_ends.erase(block.begin);
}

void doubt_arguments(const void* const* pointers, size_t count, std::uint64_t graph) {
  const std::lock_guard lock(foreign_mutex);
  if (pointers == nullptr) {
    if (graph != 0) writes_by_graph[graph].anywhere = true;
    return doubt_everything();
  }
  for (size_t i = 0; i < count; ++i) {
    auto* address = static_cast<char*>(const_cast<void*>(pointers[i]));
    auto block = block_ends.find(address);
    if (block == block_ends.end() && address != nullptr) {
      block = std::find_if(block_ends.begin(), block_ends.end(), [&](const auto& one) {
        return one.first < address && address < one.second;
      });
    }
    if (block == block_ends.end()) continue;
    const Span span = {block->first, block->second};
    if (graph != 0) writes_by_graph[graph].possible.emplace(span.begin, span.end);
    doubt(span);
  }
}

void written_by_graph(std::uint64_t graph, Span span) {
  const std::lock_guard lock(foreign_mutex);
  writes_by_graph[graph].certain.emplace(span.begin, span.end);
}

void forget_writes_of(std::uint64_t graph) {
  const std::lock_guard lock(foreign_mutex);
  const GraphWrites& writes = writes_by_graph[graph];
  if (writes.anywhere) doubt_everything();
  for (const auto& [begin, end] : writes.possible) doubt({begin, end});
  for (const auto& [begin, end] : writes.certain)
    Region({begin, end}, false).now_holds(Contents::kUnknown);
}

void carry_out(const Transfer* transfer) {
  const std::optional<c10::ScalarType> type = scalar_type(transfer->element);
  const bool integral = type && c10::isIntegralType(*type, /*includeBool=*/true);
  char* from = static_cast<char*>(const_cast<void*>(transfer->source));
  char* to = static_cast<char*>(transfer->destination);
  const size_t bytes = transfer->bytes;
  const Region written({to, to + bytes * transfer->copies}, integral);
  if (from == to && transfer->copies == 1 && transfer->factor == 1) return;
  const Contents contents =
      from == nullptr ? Contents::kUnknown : Region({from, from + bytes}, integral).contents();
  if (!has_values(contents) || !is_small(bytes * transfer->copies, integral, Room::kUsual) ||
      (transfer->factor != 1 && !type)) {
    return written.now_holds(Contents::kUnknown);
  }
  for (int copy = 0; copy < transfer->copies; ++copy) std::memmove(to + copy * bytes, from, bytes);
  if (transfer->factor != 1) {
    const HostScope scope;
    const auto count = static_cast<std::int64_t>(bytes / c10::elementSize(*type));
    at::from_blob(to, {count}, *type).mul_(transfer->factor);
  }
  if (type && may_be_counts(*transfer, contents)) {
    static std::once_flag noted;
    std::call_once(noted, vramcast_note_counts_exchanged);
    if (expert_load != 1) load_counts(*transfer, *type);
  }
  written.now_holds(contents);
}

}  // namespace vramcast::probe
