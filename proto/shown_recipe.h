#pragma once

// A recipe's command is kept as it was typed, secrets and all, so that it can be run again.
// Whatever shows it goes through here; scripts/check_layers.py keeps the views from reading it
// themselves.

#include <string>

#include "base/secrets.h"
#include "proto/trace.pb.h"

namespace vramcast {

// Those of its command, or of its workload's name.
Secrets secrets_of(const pb::Recipe& recipe);

// The workload with its flags, or the command, as one would type it but for its secrets.
std::string recipe_line(const pb::Recipe& recipe);

// "yolov3 at batch 16 on a virtual a100-40gb"
std::string what_was_traced(const pb::Provenance& provenance);

// Hides the command's secrets wherever else the trace quotes them, as an exception's message may.
// LoadedTrace does this to every trace that it reads.
void hide_quoted_secrets(pb::Trace& trace);

}  // namespace vramcast
