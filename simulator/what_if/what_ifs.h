#pragma once

// The changes to a program that can be asked about. docs/what-ifs.md says what each stands for.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/trace_tables.h"
#include "simulator/what_if/checkpoint/plan.h"

namespace vramcast {

enum class Precision { kOff, kFp16, kBf16 };
enum class Parallelism { kDataParallel, kDdp, kFsdp };
enum class GraphMode { kWhole, kSplit, kAlternate, kOff };

struct OptimizerChoice {
  enum class Kind { kSgd, kSgdMomentum, kAdam, kAdamW };
  enum class Form { kForeach, kSingle, kFused, kInBackward };
  Kind kind = Kind::kSgd;
  Form form = Form::kForeach;
};

// The program lets go of a storage of the recorded trace just after this event.
struct EarlyFree {
  StorageId storage;
  int event;
};

struct WhatIfs {
  std::vector<EarlyFree> early_frees;
  std::optional<Precision> amp;
  std::vector<std::string> freeze;      // globs of parameter names
  std::vector<std::string> checkpoint;  // globs of module paths, class names, every:N or sqrt
  Plan plan;
  std::optional<OptimizerChoice> optimizer;
  std::optional<Parallelism> parallel;
  std::int64_t world = 1;
  std::int64_t accumulate = 1;
  std::optional<GraphMode> graphs;
  bool shares_graph_pool = false;

  [[nodiscard]] bool any() const {
    return amp || !freeze.empty() || !checkpoint.empty() || optimizer || parallel ||
           accumulate > 1 || graphs || shares_graph_pool || !early_frees.empty() ||
           !plan.runs.empty();
  }
};

}  // namespace vramcast
