#pragma once

#include "analyzer/explanation.h"
#include "analyzer/findings/finding.h"
#include "base/json.h"

namespace vramcast::cli {

// All that `explain` says.
struct Explained {
  explicit Explained(const Analysis& of);

  const Analysis& analysis;
  Explanation explanation;
  Findings findings;
  std::optional<SizeLimits> limits;  // nothing if the batch size cannot be changed
};

void print_explained(const Explained& explained);
Json to_json(const Explained& explained);

// "62%".
std::string percent_text(Bytes part, Bytes whole);

}  // namespace vramcast::cli
