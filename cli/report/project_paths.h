#pragma once

#include <string>

#include "base/json.h"

namespace vramcast::cli {

// In every string, writes the paths that lie within `folder` relative to it. They may stand amid a
// sentence, as they do in findings and doubts.
void shorten_paths(Json& value, const std::string& folder);

}  // namespace vramcast::cli
