// A large real file is not copied just because it is opened for writing, as np.memmap, HDF5 and
// databases do by default. The command gets it open for reading alone, so whatever is missed here
// fails and changes nothing. At the first write the file is copied, and in each process that holds
// it the copy takes its place, at the same descriptors and addresses.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>

#include "tracer/layer/calls/call.h"

namespace vramcast::layer {
namespace {

constexpr int kLentMark = O_DSYNC;

// Its lock may be all that keeps two writers apart, which is worth a copy of up to this size.
constexpr std::uintmax_t kLargestCopiedToLock = 256 << 20;

bool has_lent_mark(int flags) { return (flags & (O_ACCMODE | kLentMark)) == kLentMark; }

const Loan* copied_loan(const Layer& layer, const std::string& at) {
  const Loan* loan = layer.loan_of(at);
  return loan != nullptr && loan->is_copied ? loan : nullptr;
}

void with_copy(Tracee& tracee, const Loan& loan, int flags, const std::function<void(Word)>& use) {
  const long opened =
      tracee.call(SYS_open, {tracee.push(loan.copy), static_cast<Word>(flags | O_CLOEXEC)});
  if (opened < 0) throw CallFailure{static_cast<int>(-opened)};
  use(opened);
  tracee.call(SYS_close, {static_cast<Word>(opened)});
}

void swap_descriptor(Tracee& tracee, const Loan& loan, int descriptor) {
  const OpenFile file = tracee.open_file(descriptor);
  const int flags = has_lent_mark(file.flags) ? (file.flags & ~kLentMark) | O_RDWR : file.flags;
  with_copy(tracee, loan, flags, [&](Word copy) {
    tracee.call(SYS_lseek, {copy, static_cast<Word>(file.position), SEEK_SET});
    if (file.lock != 0) tracee.call(SYS_flock, {copy, static_cast<Word>(file.lock | LOCK_NB)});
    tracee.call(SYS_dup3,
                {copy, static_cast<Word>(descriptor), static_cast<Word>(flags & O_CLOEXEC)});
  });
}

void swap_mapping(Tracee& tracee, const Loan& loan, const SharedMapping& mapping) {
  with_copy(tracee, loan, O_RDWR, [&](Word copy) {
    tracee.call(SYS_mmap, {mapping.begin, mapping.end - mapping.begin, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_FIXED, copy, static_cast<Word>(mapping.offset)});
  });
}

bool is_locked_by_sibling(Tracee& tracee) {
  const struct flock whole = {.l_type = F_WRLCK};
  const Word asked = tracee.push({reinterpret_cast<const char*>(&whole), sizeof(whole)});
  if (tracee.call(SYS_fcntl, {tracee.argument(0), F_GETLK, asked}) != 0) return false;
  const auto found = tracee.value_at<struct flock>(asked);
  return found.l_type != F_UNLCK && holder_of(found.l_pid) == ::syscall(SYS_gettid);
}

}  // namespace

int as_lent(int flags) { return (flags & ~(O_ACCMODE | O_CREAT)) | kLentMark; }

bool is_lent(const Call& call, int descriptor) {
  return descriptor >= call.state.first_watched &&
         call.layer().loan_of(link_text(call.tracee.link_to(descriptor))) != nullptr &&
         has_lent_mark(call.tracee.open_file(descriptor).flags);
}

void redeem(const Call& call, int descriptor, off_t most_bytes) {
  const std::string at = link_text(call.tracee.link_to(descriptor));
  if (const int error = call.layer().copy_lent(at, most_bytes)) throw CallFailure{error};
  swap_in_copies(call.tracee, call.layer());
}

void on_write(const Call& call) {
  const int descriptor = call.tracee.integer(call.shape.name.folder);
  if (is_lent(call, descriptor)) redeem(call, descriptor);
}

void on_resize(const Call& call) {
  const auto bytes = static_cast<off_t>(call.tracee.argument(1));
  if (bytes >= 0 && is_lent(call, call.tracee.integer(0)))
    redeem(call, call.tracee.integer(0), bytes);
}

// A write to the mapping will then fault, and come to mend_fault().
void on_map(const Call& call) {
  if (is_lent(call, call.tracee.integer(4))) {
    call.tracee.set_argument(2, (call.tracee.argument(2) & ~Word{PROT_WRITE}) | PROT_READ);
  }
}

// Locks are taken on the real file, but for those that need it to be open for writing.
void on_lock(const Call& call) {
  Tracee& tracee = call.tracee;
  const int descriptor = tracee.integer(0);
  if (!is_lent(call, descriptor)) return;
  const std::string at = link_text(tracee.link_to(descriptor));
  if (copied_loan(call.layer(), at) != nullptr) return redeem(call, descriptor);
  if (tracee.number() != SYS_fcntl) return;
  if (tracee.value_at<struct flock>(tracee.argument(2)).l_type != F_WRLCK) return;
  call.layer().note_write_lock();
  // A reader's lock would not come along to the copy.
  if (tracee.integer(1) == F_SETLK && is_locked_by_sibling(tracee)) throw CallFailure{EAGAIN};
  std::error_code ignored;
  if (std::filesystem::file_size(at, ignored) > kLargestCopiedToLock) return call.finish(0);
  redeem(call, descriptor);
}

void swap_in_copies(Tracee& tracee, const Layer& layer) {
  std::vector<std::pair<int, const Loan*>> held;
  std::error_code ignored;
  for (const auto& link : std::filesystem::directory_iterator(tracee.proc("fd"), ignored)) {
    if (const Loan* loan = copied_loan(layer, link_text(link.path()))) {
      held.emplace_back(std::stoi(link.path().filename()), loan);
    }
  }
  for (const auto& [descriptor, loan] : held) swap_descriptor(tracee, *loan, descriptor);
  for (const SharedMapping& mapping : tracee.shared_mappings()) {
    if (const Loan* loan = copied_loan(layer, mapping.file)) swap_mapping(tracee, *loan, mapping);
  }
}

bool mend_fault(Tracee& tracee, Layer& layer, Word address) {
  for (const SharedMapping& mapping : tracee.shared_mappings()) {
    if (address < mapping.begin || address >= mapping.end) continue;
    // Another thread's fault may have mended it already.
    if (layer.loan_of(mapping.file) == nullptr) return mapping.is_writable;
    if (layer.copy_lent(mapping.file) != 0) return false;
    swap_in_copies(tracee, layer);
    return true;
  }
  return false;
}

}  // namespace vramcast::layer
