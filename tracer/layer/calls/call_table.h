#pragma once

// The system calls that concern files: one table gives both the seccomp filter and what is done
// with a call that it catches.

#include <linux/filter.h>

#include <vector>

#include "tracer/layer/calls/call.h"

namespace vramcast::layer {

// No system call has this number. AttendedCommand answers it, for the package vramcast.forking.
inline constexpr long kForkingCall = 0x7673;

std::vector<sock_filter> call_filter(int first_watched);

// Decides what becomes of the call that the tracee is stopped at.
void handle_call(Tracee& tracee, CallState& state);

}  // namespace vramcast::layer
