// A checkpoint from the virtual device is as large as a real one, and means nothing. So in the
// command's own files, zeros become holes, and so do made-up values once there are many of them.
// All else is stored, so the file still loads.

#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>

#include "base/file.h"
#include "tracer/layer/calls/call.h"
#include "tracer/preload/made_up_period.h"
#include "tracer/preload/untouched_pages.h"

namespace vramcast::layer {
namespace {

// Below either, made-up values are stored and read back as they were.
constexpr std::uint64_t kMadeUpStoredInAll = 256 << 20;
constexpr off_t kMadeUpStoredInEachFile = 16 << 20;

constexpr size_t kWidestElement = 8;
static_assert(2 * kMadeUpPeriod * kWidestElement <= kLargeWrite);

bool repeats_after(std::string_view block, size_t period) {
  return block.substr(period) == block.substr(0, block.size() - period);
}

enum class Content { kZeros, kMadeUp, kOther };

// Real data that repeats after a large prime repeats after every element.
Content content_of(std::string_view block) {
  if (block.size() < kLargeWrite) return Content::kOther;
  if (block[0] == '\0' && repeats_after(block, 1)) return Content::kZeros;
  const bool is_made_up =
      repeats_after(block, kMadeUpPeriod * kWidestElement) && !repeats_after(block, kWidestElement);
  return is_made_up ? Content::kMadeUp : Content::kOther;
}

struct Piece {  // as iovec
  Word address;
  size_t bytes;
};

std::vector<Piece> pieces_of(const Tracee& tracee) {
  if (tracee.number() != SYS_writev) return {{tracee.argument(1), tracee.argument(2)}};
  std::vector<Piece> pieces(tracee.argument(2) <= IOV_MAX ? tracee.argument(2) : 0);
  tracee.read(tracee.argument(1),
              {reinterpret_cast<char*>(pieces.data()), pieces.size() * sizeof(Piece)});
  return pieces;
}

bool may_hold_junk(const Tracee& tracee, const std::vector<Piece>& pieces) {
  return std::ranges::any_of(pieces, [&](const Piece& piece) {
    if (piece.bytes < kLargeWrite) return false;
    std::string middle(kLargeWrite, '\0');
    tracee.read(piece.address + (piece.bytes - kLargeWrite) / 2, middle);
    return content_of(middle) != Content::kOther;
  });
}

// Readers of a ZIP archive, such as NumPy's, check its sums. PyTorch's does not.
bool is_checked_on_reading(const File& file) {
  std::string start(512, '\0');
  return ::pread(file.descriptor(), start.data(), start.size(), 0) > 0 &&
         start.starts_with("PK\3\4") && start.find("/data.pkl") == std::string::npos;
}

class SparseWriter {
 public:
  SparseWriter(const File& file, off_t position, CallState& state)
      : file_(file), size_(static_cast<off_t>(file.size())), position_(position), state_(state) {}

  void write(std::string_view block) {
    const Content content = content_of(block);
    if (content == Content::kMadeUp) state_.made_up_bytes += block.size();
    const bool is_dropped =
        content == Content::kZeros ||
        (content == Content::kMadeUp && position_ >= kMadeUpStoredInEachFile &&
         state_.made_up_bytes > kMadeUpStoredInAll && !is_checked_on_reading(file_));
    const bool is_hole =
        is_dropped && (position_ >= size_ ||
                       ::fallocate(file_.descriptor(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                   position_, std::ssize(block)) == 0);
    errno = ENOSPC;  // for a write that falls short
    if (!is_hole &&
        ::pwrite(file_.descriptor(), block.data(), block.size(), position_) != std::ssize(block)) {
      throw CallFailure{errno};
    }
    position_ += std::ssize(block);
  }

  // Zeros, unless the file has bytes there already.
  bool pass_over(size_t bytes) {
    if (position_ < size_) return false;
    position_ += static_cast<off_t>(bytes);
    return true;
  }

  // Returns the position after the last byte.
  off_t finish() {
    if (position_ > static_cast<off_t>(file_.size()) &&
        ::ftruncate(file_.descriptor(), position_) != 0) {
      throw CallFailure{errno};
    }
    return position_;
  }

 private:
  const File& file_;
  off_t size_, position_;
  CallState& state_;
};

bool is_stored(const Call& call, int descriptor) {
  return call.layer().store().is_on_disk(link_text(call.tracee.link_to(descriptor)));
}

}  // namespace

void on_large_write(const Call& call) {
  Tracee& tracee = call.tracee;
  const int descriptor = tracee.integer(0);
  if (!is_stored(call, descriptor)) return on_write(call);
  const std::vector<Piece> pieces = pieces_of(tracee);
  if (!may_hold_junk(tracee, pieces)) return;
  const OpenFile theirs = tracee.open_file(descriptor);
  const std::string link = tracee.link_to(descriptor);
  std::error_code ignored;
  if ((theirs.flags & O_ACCMODE) == O_RDONLY || !std::filesystem::is_regular_file(link, ignored))
    return;
  const File file(::open(link.c_str(), O_RDWR | O_CLOEXEC), link);
  if (file.descriptor() < 0) return;

  const bool is_placed = tracee.number() == SYS_pwrite64;
  off_t start = is_placed ? static_cast<off_t>(tracee.argument(3)) : theirs.position;
  if ((theirs.flags & O_APPEND) != 0) start = static_cast<off_t>(file.size());
  SparseWriter writer(file, start, call.state);
  std::string block;
  for (const Piece& piece : pieces) {
    constexpr size_t kWorthAsking = 4 << 20;
    std::optional<UntouchedPages> pages;
    if (piece.bytes >= kWorthAsking) pages.emplace(tracee.id(), piece.address, piece.bytes);
    for (size_t done = 0; done < piece.bytes; done += block.size()) {
      // The last block takes the remainder along, which alone would be too short to tell.
      const size_t left = piece.bytes - done;
      block.resize(left < 2 * kLargeWrite ? left : kLargeWrite);
      if (pages && pages->share_of(piece.address + done, block.size()) == 1 &&
          writer.pass_over(block.size())) {
        continue;
      }
      tracee.read(piece.address + done, block);
      writer.write(block);
    }
  }
  const off_t end = writer.finish();
  if (!is_placed) tracee.call(SYS_lseek, {tracee.argument(0), static_cast<Word>(end), SEEK_SET});
  tracee.answer(end - start);
}

// The kernel would fill the holes. Told that it cannot do this, callers read and write instead.
void on_copy_in_kernel(const Call& call) {
  const int target = call.tracee.integer(call.shape.name.folder);
  const int source = call.tracee.integer(call.shape.other.folder);
  struct stat status {};
  const bool has_holes = ::stat(call.tracee.link_to(source).c_str(), &status) == 0 &&
                         status.st_blocks * S_BLKSIZE + kMadeUpStoredInEachFile < status.st_size;
  if (has_holes && is_stored(call, source) && is_stored(call, target)) throw CallFailure{EINVAL};
  on_write(call);
}

}  // namespace vramcast::layer
