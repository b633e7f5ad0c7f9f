#pragma once

#include "analyzer/analysis.h"
#include "base/json.h"

namespace vramcast::cli {

// What the page draws from: `timeline`, with every block's life, `segments`, at the peak, and the
// `labels` and `categories` that they refer to. Only page/history.js and page/segments.js read it.
Json blocks_json(const Analysis& analysis);

}  // namespace vramcast::cli
