#pragma once

// When a search is to stop, and give the best that it has.

#include <chrono>
#include <csignal>
#include <ctime>

namespace vramcast {

using Deadline = std::chrono::steady_clock::time_point;

Deadline deadline_in(double seconds);

// By the clock alone.
bool is_past(Deadline deadline);

// Every deadline has, once a GentleStop has been interrupted.
bool has_passed(Deadline deadline);

// As an interruption does, for one that a run has taken.
void ask_to_stop();

// While it lives, Ctrl-C and SIGTERM do not end this process. They stop the programs that it runs,
// and make every deadline pass. After that many seconds it sends itself the same.
class GentleStop {
 public:
  explicit GentleStop(double seconds);
  GentleStop(const GentleStop&) = delete;
  GentleStop& operator=(const GentleStop&) = delete;
  ~GentleStop();

 private:
  timer_t timer_ = {};
  struct sigaction on_interrupt_ {};
  struct sigaction on_termination_ {};
};

}  // namespace vramcast
