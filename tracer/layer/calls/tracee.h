#pragma once

// One of the command's threads, while ptrace(2) holds it. It is stopped either at a system call
// that the filter caught, or anywhere else, where only call() and the readers make sense.

#include <sys/types.h>
#include <sys/user.h>

#include <array>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace vramcast::layer {

using Word = std::uint64_t;
using Arguments = std::array<Word, 6>;

// What waitpid(2) said of a thread.
struct Stop {
  pid_t thread;
  int status;
};

// The stops of this thread's tracees, in order.
class Stops {
 public:
  // Nothing once no tracee is left.
  std::optional<Stop> next();
  // Others are set aside for next(). They must still be collected, or a killed process's first
  // thread would never be reported.
  int next_of(pid_t thread);
  void put_back(Stop stop) { waiting_.push_back(stop); }

 private:
  std::deque<Stop> waiting_;
};

// It was killed meanwhile.
struct TraceeGone {};

// The call fails with this errno.
struct CallFailure {
  int error;
};

struct OpenFile {
  int flags = 0;
  off_t position = 0;
  int lock = 0;  // LOCK_SH or LOCK_EX, if it has one of flock(2)
};

struct SharedMapping {
  Word begin, end;
  off_t offset;
  bool is_writable;
  std::string file;
};

class Tracee {
 public:
  Tracee(pid_t thread, Stops& stops, bool is_at_call);

  [[nodiscard]] pid_t id() const { return id_; }
  [[nodiscard]] long number() const { return static_cast<long>(stopped_.orig_rax); }
  [[nodiscard]] Word argument(int index) const { return arguments_.at(index); }
  [[nodiscard]] int integer(int index) const { return static_cast<int>(argument(index)); }

  // These throw CallFailure for memory that is not there.
  void read(Word address, std::span<char> bytes) const;
  void write(Word address, std::string_view bytes) const;
  [[nodiscard]] std::string text_at(Word address) const;
  template <typename T>
  [[nodiscard]] T value_at(Word address) const {
    T value{};
    read(address, {reinterpret_cast<char*>(&value), sizeof(T)});
    return value;
  }
  // Copies to the unused end of its stack, with a zero after it, and returns the address.
  Word push(std::string_view bytes);

  [[nodiscard]] std::string proc(std::string_view file) const;
  [[nodiscard]] std::string link_to(int descriptor) const;
  [[nodiscard]] OpenFile open_file(int descriptor) const;
  [[nodiscard]] std::vector<SharedMapping> shared_mappings() const;

  void set_argument(int index, Word value);
  void set_path(int index, const std::string& path) { set_argument(index, push(path)); }

  // Makes it do a system call now, and waits. So the call must not wait for another tracee. A
  // failure is the negative errno.
  long call(long number, const Arguments& arguments);
  // The call that it is stopped at, with the arguments as they are now.
  long call() { return call(number(), arguments_); }

  // Its call is not made, and seems to return this.
  void answer(long result) { answer_ = result; }

  // With no answer, its call goes ahead, or starts anew if others were made. If it goes ahead with
  // changed arguments, the thread stops again after it, and the old ones are returned.
  std::optional<Arguments> resume();
  // At that stop. Programs count on their registers being as they were.
  static void restore_and_resume(pid_t thread, const Arguments& arguments);

  // Instead of resume(): its call seems to succeed, and it is held no longer.
  void release();

 private:
  void wait_for_call_stop();
  [[nodiscard]] Word call_instruction() const;

  pid_t id_;
  Stops& stops_;
  bool is_at_call_;
  user_regs_struct stopped_{};
  Arguments arguments_{};
  Word stack_ = 0;
  bool has_called_ = false;
  bool owes_stop_signal_ = false;
  std::optional<Word> signal_mask_;  // its own, while all are blocked
  std::optional<long> answer_;
};

// The process that a thread belongs to, or 0.
pid_t process_of(pid_t thread);
// The thread that holds it with ptrace(2), or 0.
pid_t holder_of(pid_t thread);

}  // namespace vramcast::layer
