#pragma once

// What looks wrong in a trace. docs/explain.md lists each finding with its rule.

#include <string>
#include <vector>

#include "analyzer/analysis.h"
#include "job/changes.h"

namespace vramcast {

// Tensors that one line sizes by the data.
struct DataShape {
  std::string source;
  std::string origin;  // the line at which that size enters
  int power = 1;
  Bytes bytes;  // the most that the line has alive at once
  std::string shape;
  std::int64_t size = 0;                 // as traced
  std::optional<std::int64_t> fails_at;  // nothing if not within the search's reach
};

struct Finding {
  std::string id;
  Bytes bytes;
  std::string source;
  std::string text, remedy;
  // The remedy in a form that can be replayed; empty where it has none.
  std::vector<EarlyFree> frees;
  // A cost of how a library's model is written, and not a fault of the program.
  bool is_hint = false;
};

struct Findings {
  std::vector<Finding> list;  // what will fail first, then by size
  std::vector<DataShape> data_shapes;
};

Findings find_faults(const Analysis& analysis);

// Those of them that come with a remedy to replay.
std::vector<Finding> find_idle_tensors(const Analysis& analysis);

}  // namespace vramcast
