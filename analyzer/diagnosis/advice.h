#pragma once

#include <optional>
#include <string>
#include <vector>

#include "analyzer/diagnosis/causes.h"

namespace vramcast::diagnosis {

struct Remedy {
  std::optional<bool> helps;  // nothing where the message cannot tell
  std::string text;
};

// A diagnosis in words. None of them come from the log.
struct Advice {
  std::vector<std::string> reasons;  // one for each cause
  Remedy smaller_batch, fragmentation_hint;
  std::string doubt;  // what the figures leave open; empty if they decide
  std::string next;
};

Advice advice_for(const OomError& error, const Diagnosis& diagnosis);

}  // namespace vramcast::diagnosis
