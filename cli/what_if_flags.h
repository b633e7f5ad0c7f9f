#pragma once

#include "cli/commands.h"
#include "proto/trace.pb.h"
#include "simulator/what_if/what_ifs.h"

namespace vramcast::cli {

// Throws InputError, naming the flag.
WhatIfs parse_what_ifs(const WhatIfFlags& flags);

// Such as "--amp bf16", for each change.
std::vector<std::string> what_if_names(const WhatIfFlags& flags);

// So that a run of the recipe makes the changes for real. Patterns add to those that it has.
void add_to_recipe(const WhatIfFlags& flags, pb::Recipe& recipe);

// The flags among them that a run of this recipe cannot act on.
std::vector<std::string> flags_beyond(const pb::Recipe& recipe, const WhatIfFlags& flags);

}  // namespace vramcast::cli
