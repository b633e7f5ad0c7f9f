#include "proto/trace_reader.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <zstd.h>

#include <cstdlib>
#include <unordered_map>

#include "base/bytes.h"
#include "base/input_error.h"
#include "proto/failed_requests.h"
#include "proto/ranks.h"
#include "proto/shown_recipe.h"
#include "proto/trace_validator.h"

namespace vramcast {
namespace {

constexpr size_t kHugePage = size_t{2} << 20U;

// A trace is walked many times, and with small pages much of that goes to faults and TLB misses.
// No forked process reads its parent's, and each would be counted as holding a copy.
void* allocate_block(size_t bytes) {
  void* block = nullptr;
  const bool is_huge = bytes >= kHugePage;
  if (posix_memalign(&block, is_huge ? kHugePage : alignof(std::max_align_t), bytes) != 0)
    throw std::bad_alloc();
  if (is_huge) madvise(block, bytes, MADV_HUGEPAGE);
  if (is_huge) madvise(block, bytes / kHugePage * kHugePage, MADV_DONTFORK);
  return block;
}

void free_block(void* block, size_t bytes) {
  if (bytes >= kHugePage) madvise(block, bytes / kHugePage * kHugePage, MADV_DOFORK);
  std::free(block);
}

std::unique_ptr<google::protobuf::Arena> make_arena() {
  google::protobuf::ArenaOptions options;
  options.max_block_size = static_cast<size_t>(mebibytes(4).count());
  options.block_alloc = allocate_block;
  options.block_dealloc = free_block;
  return std::make_unique<google::protobuf::Arena>(options);
}

bool decompress(const std::string& chunk, std::string& data) {
  // The error values are huge, and so fail this test too.
  const auto size = ZSTD_getFrameContentSize(chunk.data(), chunk.size());
  if (size > kLargestChunk) return false;
  data.resize(size);
  return ZSTD_decompress(data.data(), data.size(), chunk.data(), chunk.size()) == size;
}

bool merge_chunk(const std::string& data, pb::Trace& trace) {
  if (!trace.MergeFromString(data)) return false;
  if (!trace.has_rank_chunk()) return true;
  const pb::RankChunk& chunk = trace.rank_chunk();
  const std::int64_t index = chunk.index();
  if (index == trace.other_ranks_size()) trace.add_other_ranks();
  const bool is_merged =
      index < trace.other_ranks_size() &&
      trace.mutable_other_ranks(static_cast<int>(index))->MergeFromString(chunk.trace());
  std::string().swap(*trace.mutable_rank_chunk()->mutable_trace());
  trace.clear_rank_chunk();
  return is_merged;
}

// A graph's kernels, and the parts of a large copy, share one launch.
void give_kernels_their_times(pb::Trace& trace) {
  const pb::KernelTimes& times = trace.kernel_times();
  if (times.launches().empty()) return;
  std::unordered_map<std::uint32_t, std::int64_t> by_launch;
  for (int i = 0; i < times.launches_size(); ++i)
    by_launch[times.launches(i)] += times.nanoseconds(i);
  for (pb::Event& event : *trace.mutable_events()) {
    if (event.kernel().launch() == 0) continue;
    const auto found = by_launch.find(event.kernel().launch());
    if (found != by_launch.end()) event.mutable_kernel()->set_nanoseconds(found->second);
  }
}

// A program that catches the error ends as it likes. Settling that here makes every command agree.
void settle_ending(pb::Trace& trace) {
  const pb::Outcome::Ending ending = trace.outcome().ending();
  if (ending == pb::Outcome::UNKNOWN || ending == pb::Outcome::HOST_MEMORY) return;
  if (ending == pb::Outcome::OUT_OF_MEMORY || !never_recovered(trace)) return;
  pb::Outcome& outcome = *trace.mutable_outcome();
  outcome.set_ending(pb::Outcome::OUT_OF_MEMORY);
  if (outcome.error().empty()) outcome.set_error("it was caught, and no step completed afterwards");
}

}  // namespace

TraceDraft::TraceDraft()
    : arena_(make_arena()),
      trace_(google::protobuf::Arena::CreateMessage<pb::Trace>(arena_.get())) {}

bool TraceDraft::is_too_large() const {
  return arena_->SpaceAllocated() > static_cast<std::uint64_t>(kLargest.count());
}

LoadedTrace::LoadedTrace(TraceDraft draft, const std::string& name) : draft_(std::move(draft)) {
  if (const auto flaw = find_flaw(*draft_)) {
    throw InputError("{} is damaged: {}; record it again", name, *flaw);
  }
}

LoadedTrace::LoadedTrace(const std::filesystem::path& path) {
  File file(path, O_RDONLY);
  load(reading(file), path);
}

void LoadedTrace::load(const ReadBytes& read, const std::string& name) {
  const TraceHeader header = read_header(read, name);

  std::uint64_t position = kHeaderBytes;
  std::uint64_t decompressed = 0;
  std::string data;
  while (const auto chunk = read_chunk(read)) {
    if (!decompress(*chunk, data) || !merge_chunk(data, *draft_)) {
      throw InputError("{} is damaged at byte {}; copy or record it again", name, position);
    }
    position += sizeof(std::uint32_t) + chunk->size();
    decompressed += data.size();
    if (decompressed > kLargestTrace || draft_.is_too_large()) {
      throw InputError("{} is past the limit of {} decompressed or {} in memory; trace fewer steps",
                       name, to_string(Bytes(kLargestTrace)), to_string(TraceDraft::kLargest));
    }
  }
  if (position < header.sealed_bytes || position == kHeaderBytes) {
    throw InputError("{} is cut off or damaged after byte {}; copy or record it again", name,
                     position);
  }
  if (header.sealed_bytes != 0 && position > header.sealed_bytes) {
    throw InputError("{} is damaged: it goes on past its end at byte {}", name,
                     header.sealed_bytes);
  }
  if (const auto flaw = find_flaw(*draft_)) {
    throw InputError("{} is not a valid trace: {}; record it again", name, *flaw);
  }
  for (pb::Trace* rank : kinds_of_rank(*draft_)) {
    give_kernels_their_times(*rank);
    hide_quoted_secrets(*rank);
    settle_ending(*rank);
  }
}

}  // namespace vramcast
