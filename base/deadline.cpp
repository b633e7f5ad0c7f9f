#include "base/deadline.h"

#include <atomic>
#include <cmath>
#include <system_error>

namespace vramcast {
namespace {

std::atomic<bool> is_asked_to_stop = false;

}  // namespace

Deadline deadline_in(double seconds) {
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<Deadline::duration>(std::chrono::duration<double>(seconds));
}

bool is_past(Deadline deadline) { return std::chrono::steady_clock::now() >= deadline; }

bool has_passed(Deadline deadline) { return is_asked_to_stop || is_past(deadline); }

void ask_to_stop() { is_asked_to_stop = true; }

GentleStop::GentleStop(double seconds) {
  sigevent event = {};
  event.sigev_notify = SIGEV_SIGNAL;
  event.sigev_signo = SIGTERM;
  if (::timer_create(CLOCK_MONOTONIC, &event, &timer_) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot set the time limit");
  }
  struct sigaction noting {};
  noting.sa_handler = [](int /*signal*/) { is_asked_to_stop = true; };
  noting.sa_flags = SA_RESTART;
  ::sigaction(SIGTERM, &noting, &on_termination_);
  ::sigaction(SIGINT, &noting, &on_interrupt_);
  // A program may catch the first, and is killed at the second.
  const auto nanoseconds = static_cast<std::int64_t>(std::ceil(seconds * 1e9));
  const itimerspec times = {.it_interval = {.tv_sec = 1},
                            .it_value = {nanoseconds / 1'000'000'000, nanoseconds % 1'000'000'000}};
  ::timer_settime(timer_, 0, &times, nullptr);
}

GentleStop::~GentleStop() {
  ::timer_delete(timer_);
  ::sigaction(SIGTERM, &on_termination_, nullptr);
  ::sigaction(SIGINT, &on_interrupt_, nullptr);
  is_asked_to_stop = false;
}

}  // namespace vramcast
