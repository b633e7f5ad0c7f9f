#pragma once

// What became of a traced program after the allocator refused it.
//
// How a process ends says little about that. A loop may print every exception and exit with 0, and
// a search for the batch size runs out of memory on purpose. So it is read from the events: what
// counts is whether the program got its work done after the last refusal.

#include <vector>

#include "proto/trace.pb.h"

namespace vramcast {

// The events of the failed requests that reached the program as exceptions, in order. One after
// which its operator went on, as a convolution does with a smaller workspace, did not.
std::vector<int> raised_failures(const pb::Trace& trace);

// Whether there is such a failure, and no step was completed after the last. For a program that has
// no optimizer, a pass through its model stands for a step.
bool never_recovered(const pb::Trace& trace);

// The event after the last such failure, if they all came before the first step and that step
// followed: the program was finding out what fits. Otherwise 0.
int end_of_probing(const pb::Trace& trace);

}  // namespace vramcast
