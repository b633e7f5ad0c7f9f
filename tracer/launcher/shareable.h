#pragma once

// A trace for other people to read: `trace run --shareable`.

#include "proto/trace.pb.h"

namespace vramcast {

// Takes out the command, its folder, an exception's message, and the folders of absolute paths.
// A path within the command's folder stays, relative to that.
void make_shareable(pb::Trace& trace);

// Whether that took out what it needs to be run again.
bool is_withheld(const pb::Recipe& recipe);

}  // namespace vramcast
