// Calls that name a file and leave it as it is.

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <fstream>

#include "base/text.h"
#include "tracer/layer/calls/call.h"

namespace vramcast::layer {
namespace {

template <typename T>
std::string_view bytes_of(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

// Makes the call, and amends what it says.
void amend_status(Tracee& tracee, const Loan* loan, std::optional<timespec> time) {
  const long result = tracee.call();
  tracee.answer(result);
  if (result != 0) return;
  if (tracee.number() == SYS_statx) {
    auto status = tracee.value_at<struct statx>(tracee.argument(4));
    if (loan != nullptr) {
      status.stx_ino = loan->inode;
      status.stx_dev_major = major(loan->device);
      status.stx_dev_minor = minor(loan->device);
    }
    if (time)
      status.stx_mtime = status.stx_ctime = {time->tv_sec, static_cast<__u32>(time->tv_nsec)};
    return tracee.write(tracee.argument(4), bytes_of<struct statx>({&status, 1}));
  }
  const Word address = tracee.argument(tracee.number() == SYS_newfstatat ? 2 : 1);
  auto status = tracee.value_at<struct stat>(address);
  if (loan != nullptr)
    std::tie(status.st_dev, status.st_ino) = std::pair(loan->device, loan->inode);
  if (time) status.st_mtim = status.st_ctim = *time;
  tracee.write(address, bytes_of<struct stat>({&status, 1}));
}

// The interpreter, and its one argument if there is one. Nothing for a file that is no script.
std::vector<std::string> interpreter_of(const Place& program) {
  constexpr size_t kLongestLine = 256;  // as the kernel
  std::array<char, kLongestLine> line{};
  if (program.type != S_IFREG || ::access(program.at.c_str(), X_OK) != 0) return {};
  std::ifstream(program.at).get(line.data(), line.size());
  if (!std::string_view(line.data()).starts_with("#!")) return {};
  const std::string_view rest = trimmed(&line[2]);
  const size_t space = rest.find_first_of(" \t");
  if (space == rest.npos) return {std::string(rest)};
  return {std::string(rest.substr(0, space)), std::string(trimmed(rest.substr(space)))};
}

}  // namespace

void on_look(const Call& call) { call.divert(call.locate()); }

void on_status(const Call& call) {
  const Name& name = call.shape.name;
  const bool is_by_descriptor =
      name.path == kNone || ((call.flags() & AT_EMPTY_PATH) != 0 &&
                             (call.tracee.argument(name.path) == 0 ||
                              call.tracee.value_at<char>(call.tracee.argument(name.path)) == 0));
  std::string at;
  std::optional<timespec> time;
  if (is_by_descriptor) {
    at = link_text(call.tracee.link_to(call.tracee.integer(name.folder)));
  } else {
    const Place place = call.locate();
    call.divert(place);
    at = place.at;
    time = call.layer().tree().time_of(place);
  }
  // SQLite refuses to write to a database whose inode has changed since it was opened.
  const Loan* loan = call.layer().loan_of(at);
  if (loan != nullptr && loan->is_copied) loan = nullptr;
  if (loan != nullptr || time) amend_status(call.tracee, loan, time);
}

void on_read_link(const Call& call) {
  const Place place = call.locate(call.shape.name, AT_EMPTY_PATH);
  if (place.type != S_IFLNK || !is_within(place.path, "/proc")) return call.divert(place);
  const std::string at = link_text(place.at);
  const std::string path = call.layer().tree().path_of(at);
  if (path == at) return;
  const int buffer = call.shape.name.path + 1;
  const std::string fitting = path.substr(0, call.tracee.argument(buffer + 1));
  call.tracee.write(call.tracee.argument(buffer), fitting);
  call.tracee.answer(std::ssize(fitting));
}

void on_change_folder(const Call& call) {
  if (call.shape.name.path != kNone) call.divert(call.locate());
  call.tracee.answer(call.tracee.call());
  call.layer().tree().note_new_current_folder();
}

void on_get_folder(const Call& call) {
  const std::string at = link_text(call.tracee.proc("cwd"));
  const std::string path = call.layer().tree().path_of(at);
  if (path == at) return;
  if (path.size() >= call.tracee.argument(1)) throw CallFailure{ERANGE};
  call.tracee.write(call.tracee.argument(0), {path.c_str(), path.size() + 1});
  call.tracee.answer(std::ssize(path) + 1);
}

// The kernel would tell a script where it really is, and would not find an interpreter that is in
// the layer. So the interpreter is started directly.
void on_execute(const Call& call) {
  Tracee& tracee = call.tracee;
  const int path = call.shape.name.path;
  const std::string named = tracee.text_at(tracee.argument(path));
  if (named.empty()) return;
  const Place program = call.locate();
  // It seems to succeed, since a failure would end many a program.
  if (program.absence() == 0 && program.type == S_IFREG &&
      ::access(program.at.c_str(), X_OK) == 0 && !call.layer().commands().allows(named)) {
    tracee.call(SYS_exit_group, {});
  }
  const std::vector<std::string> words =
      program.absence() == 0 ? interpreter_of(program) : std::vector<std::string>();
  if (words.empty() || words[0].empty()) return call.divert(program);
  const Place interpreter = call.locate(AT_FDCWD, words[0], true);
  if (!program.is_diverted && !interpreter.is_diverted) return;
  if (const int error = interpreter.absence()) throw CallFailure{error};

  std::vector<Word> arguments;
  arguments.reserve(words.size() + 1);
  for (const std::string& word : words) arguments.push_back(tracee.push(word));
  arguments.push_back(tracee.argument(path));
  Word next = tracee.argument(path + 1);
  for (Word one = next == 0 ? 0 : tracee.value_at<Word>(next); one != 0;) {
    arguments.push_back(one = tracee.value_at<Word>(next += sizeof(Word)));
  }
  tracee.set_argument(path + 1, tracee.push(bytes_of<Word>(arguments)));
  tracee.set_path(path, interpreter.at);
}

bool locate_socket(const Call& call, bool follows, Place& place) {
  const Tracee& tracee = call.tracee;
  sockaddr_un address{};
  const size_t size = static_cast<socklen_t>(tracee.argument(2));
  if (size > sizeof(address)) return false;
  tracee.read(tracee.argument(1), {reinterpret_cast<char*>(&address), size});
  if (address.sun_family != AF_UNIX || address.sun_path[0] == '\0') return false;
  place = call.locate(
      AT_FDCWD, {address.sun_path, ::strnlen(address.sun_path, sizeof(address.sun_path))}, follows);
  return true;
}

void divert_socket(const Call& call, const std::string& at) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  if (at.size() >= sizeof(address.sun_path)) throw CallFailure{ENAMETOOLONG};
  at.copy(address.sun_path, at.size());
  call.tracee.set_argument(1, call.tracee.push(bytes_of<sockaddr_un>({&address, 1})));
  call.tracee.set_argument(2, sizeof(address));
}

void on_connect(const Call& call) {
  Place place;
  if (!locate_socket(call, true, place) || !place.is_diverted) return;
  if (const int error = place.absence()) throw CallFailure{error};
  divert_socket(call, place.at);
}

}  // namespace vramcast::layer
