#include "tracer/layer/calls/tracee.h"

#include <fmt/core.h>
#include <sys/file.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

namespace vramcast::layer {
namespace {

constexpr std::string_view kCallInstruction = "\x0f\x05";
constexpr Word kRedZone = 128;  // below the stack pointer, and in use
constexpr Word kNoCall = ~Word{0};
// The kernel's own results for a call that it means to start again.
constexpr long kFirstRestart = -514, kLastRestart = -512, kRestartByBlock = -516;

Arguments arguments_in(const user_regs_struct& registers) {
  return {registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9};
}

user_regs_struct with_arguments(user_regs_struct registers, const Arguments& arguments) {
  std::tie(registers.rdi, registers.rsi, registers.rdx, registers.r10, registers.r8, registers.r9) =
      std::tuple_cat(arguments);
  return registers;
}

user_regs_struct registers_of(pid_t thread) {
  user_regs_struct registers{};
  if (::ptrace(PTRACE_GETREGS, thread, 0, &registers) != 0) throw TraceeGone();
  return registers;
}

void set_registers(pid_t thread, const user_regs_struct& registers) {
  ::ptrace(PTRACE_SETREGS, thread, 0, &registers);
}

std::optional<Stop> wait_for_stop() {
  Stop stop{};
  while ((stop.thread = ::waitpid(-1, &stop.status, __WALL | __WNOTHREAD)) < 0) {
    if (errno != EINTR) return std::nullopt;
  }
  return stop;
}

// The word after a name, in one of /proc's lists.
std::string field_of(const std::string& file, std::string_view name) {
  std::ifstream stream(file);
  std::string word;
  while (stream >> word && word != name) {
  }
  return stream >> word ? word : "0";
}

struct Mapping : SharedMapping {
  bool is_shared;
};

std::vector<Mapping> mappings_in(const std::string& file) {
  std::vector<Mapping> mappings;
  std::ifstream stream(file);
  for (std::string line; std::getline(stream, line);) {
    Mapping one{};
    std::string rights, device, inode;
    char dash = 0;
    std::istringstream fields(line);
    fields >> std::hex >> one.begin >> dash >> one.end >> rights >> one.offset >> device >> inode;
    std::getline(fields >> std::ws, one.file);
    one.is_writable = rights.find('w') != std::string::npos;
    one.is_shared = rights.ends_with('s');
    mappings.push_back(std::move(one));
  }
  return mappings;
}

}  // namespace

std::optional<Stop> Stops::next() {
  if (waiting_.empty()) return wait_for_stop();
  const Stop stop = waiting_.front();
  waiting_.pop_front();
  return stop;
}

int Stops::next_of(pid_t thread) {
  while (const std::optional<Stop> stop = wait_for_stop()) {
    if (stop->thread == thread) return stop->status;
    waiting_.push_back(*stop);
  }
  throw TraceeGone();
}

Tracee::Tracee(pid_t thread, Stops& stops, bool is_at_call)
    : id_(thread),
      stops_(stops),
      is_at_call_(is_at_call),
      stopped_(registers_of(thread)),
      arguments_(arguments_in(stopped_)),
      stack_(stopped_.rsp - kRedZone) {}

void Tracee::read(Word address, std::span<char> bytes) const {
  const iovec ours = {bytes.data(), bytes.size()};
  const iovec theirs = {reinterpret_cast<void*>(address), bytes.size()};  // NOLINT
  if (::process_vm_readv(id_, &ours, 1, &theirs, 1, 0) != std::ssize(bytes))
    throw CallFailure{EFAULT};
}

void Tracee::write(Word address, std::string_view bytes) const {
  const iovec ours = {const_cast<char*>(bytes.data()), bytes.size()};
  const iovec theirs = {reinterpret_cast<void*>(address), bytes.size()};  // NOLINT
  if (::process_vm_writev(id_, &ours, 1, &theirs, 1, 0) != std::ssize(bytes))
    throw CallFailure{EFAULT};
}

std::string Tracee::text_at(Word address) const {
  constexpr Word kPiece = 512;  // so that none crosses into another page
  for (std::string text; text.size() < PATH_MAX;) {
    const size_t known = text.size();
    text.resize(known + kPiece - (address + known) % kPiece);
    read(address + known, std::span(text).subspan(known));
    const size_t end = text.find('\0', known);
    if (end != std::string::npos) return text.erase(end);
  }
  throw CallFailure{ENAMETOOLONG};
}

Word Tracee::push(std::string_view bytes) {
  std::vector<Word> words(bytes.size() / sizeof(Word) + 1);
  std::memcpy(words.data(), bytes.data(), bytes.size());
  stack_ = (stack_ / sizeof(Word) - words.size()) * sizeof(Word);
  // Unlike write(), this makes the stack grow.
  for (size_t i = 0; i < words.size(); ++i) {
    if (::ptrace(PTRACE_POKEDATA, id_, stack_ + i * sizeof(Word), words[i]) != 0)
      throw CallFailure{ENOMEM};
  }
  return stack_;
}

std::string Tracee::proc(std::string_view file) const {
  return fmt::format("/proc/{}/{}", id_, file);
}

std::string Tracee::link_to(int descriptor) const {
  return fmt::format("/proc/{}/fd/{}", id_, descriptor);
}

OpenFile Tracee::open_file(int descriptor) const {
  OpenFile file;
  std::string name;
  std::ifstream info(proc(fmt::format("fdinfo/{}", descriptor)));
  info >> name >> file.position >> name >> std::oct >> file.flags;
  for (std::string line; std::getline(info, line);) {
    if (line.find("FLOCK") != line.npos)
      file.lock = line.find("WRITE") != line.npos ? LOCK_EX : LOCK_SH;
  }
  return file;
}

std::vector<SharedMapping> Tracee::shared_mappings() const {
  std::vector<SharedMapping> shared;
  for (const Mapping& one : mappings_in(proc("maps"))) {
    if (one.is_shared) shared.push_back(one);
  }
  return shared;
}

void Tracee::set_argument(int index, Word value) { arguments_.at(index) = value; }

Word Tracee::call_instruction() const {
  if (is_at_call_) return stopped_.rip - kCallInstruction.size();
  for (const Mapping& one : mappings_in(proc("maps"))) {
    if (one.file != "[vdso]") continue;
    std::string code(one.end - one.begin, '\0');
    read(one.begin, code);
    const size_t found = code.find(kCallInstruction);
    if (found != std::string::npos) return one.begin + found;
  }
  throw CallFailure{ENOSYS};
}

void Tracee::wait_for_call_stop() {
  while (true) {
    ::ptrace(PTRACE_SYSCALL, id_, 0, 0);
    const int status = stops_.next_of(id_);
    const int event = status >> 16;
    if (!WIFSTOPPED(status) || event == PTRACE_EVENT_EXEC) {
      stops_.put_back({id_, status});
      throw TraceeGone();
    }
    if (WSTOPSIG(status) == (SIGTRAP | 0x80)) return;
    owes_stop_signal_ |= WSTOPSIG(status) != SIGTRAP;
  }
}

long Tracee::call(long number, const Arguments& arguments) {
  user_regs_struct registers = with_arguments(stopped_, arguments);
  const bool takes_its_place = is_at_call_ && !has_called_;
  if (takes_its_place) {
    registers.orig_rax = number;
  } else {
    registers.rip = call_instruction();
    registers.rax = number;
    registers.orig_rax = kNoCall;
    if (!signal_mask_) {
      const Word all = ~Word{0};
      ::ptrace(PTRACE_GETSIGMASK, id_, sizeof(Word), &signal_mask_.emplace());
      ::ptrace(PTRACE_SETSIGMASK, id_, sizeof(Word), &all);
    }
  }
  has_called_ = true;
  set_registers(id_, registers);
  if (!takes_its_place) wait_for_call_stop();  // on its way in
  wait_for_call_stop();
  return static_cast<long>(registers_of(id_).rax);
}

std::optional<Arguments> Tracee::resume() {
  user_regs_struct registers = stopped_;
  const auto result = static_cast<long>(registers.rax);
  const bool was_interrupted =
      number() >= 0 &&
      ((result >= kFirstRestart && result <= kLastRestart) || result == kRestartByBlock);
  if (answer_) {
    registers.rax = *answer_;
    if (!has_called_) registers.orig_rax = kNoCall;
  } else if (has_called_ && (is_at_call_ || was_interrupted || number() == SYS_flock)) {
    // A lock that it has just been given is on a file that the calls have taken from it.
    registers.rip -= kCallInstruction.size();
    registers.rax = result == kRestartByBlock ? SYS_restart_syscall : registers.orig_rax;
    registers.orig_rax = kNoCall;
  } else if (arguments_ != arguments_in(stopped_)) {
    set_registers(id_, with_arguments(registers, arguments_));
    ::ptrace(PTRACE_SYSCALL, id_, 0, 0);
    return arguments_in(stopped_);
  }
  if (answer_ || has_called_) set_registers(id_, registers);
  if (signal_mask_) ::ptrace(PTRACE_SETSIGMASK, id_, sizeof(Word), &*signal_mask_);
  if (owes_stop_signal_) ::kill(id_, SIGSTOP);
  ::ptrace(PTRACE_CONT, id_, 0, 0);
  return std::nullopt;
}

void Tracee::restore_and_resume(pid_t thread, const Arguments& arguments) {
  set_registers(thread, with_arguments(registers_of(thread), arguments));
  ::ptrace(PTRACE_CONT, thread, 0, 0);
}

void Tracee::release() {
  user_regs_struct registers = stopped_;
  registers.rax = 0;
  registers.orig_rax = kNoCall;
  set_registers(id_, registers);
  if (::ptrace(PTRACE_DETACH, id_, 0, 0) != 0) throw TraceeGone();
}

pid_t holder_of(pid_t thread) {
  return std::stoi(field_of(fmt::format("/proc/{}/status", thread), "TracerPid:"));
}

pid_t process_of(pid_t thread) {
  return std::stoi(field_of(fmt::format("/proc/{}/status", thread), "Tgid:"));
}

}  // namespace vramcast::layer
