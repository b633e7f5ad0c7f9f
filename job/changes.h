#pragma once

// The changes to a program that can be asked about. docs/what-ifs.md says what each stands for.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "job/plan.h"
#include "proto/trace_tables.h"

namespace vramcast {

enum class Precision { kOff, kFp16, kBf16 };
enum class Parallelism { kDataParallel, kDdp, kFsdp };
enum class GraphMode { kWhole, kSplit, kAlternate, kOff };

struct OptimizerChoice {
  enum class Kind { kSgd, kSgdMomentum, kAdam, kAdamW };
  enum class Form { kForeach, kSingle, kFused, kInBackward };
  Kind kind = Kind::kSgd;
  Form form = Form::kForeach;

  bool operator==(const OptimizerChoice&) const = default;
};

// The program lets go of a storage of the recorded trace just after this event.
struct EarlyFree {
  StorageId storage;
  int event;

  bool operator==(const EarlyFree&) const = default;
};

struct Changes {
  std::optional<Precision> amp;
  std::vector<std::string> freeze;      // globs of parameter names
  std::vector<std::string> checkpoint;  // globs of module paths, class names, every:N or sqrt
  Plan plan;
  std::vector<std::string> plan_needs;  // edits that its file asks for beside it
  std::optional<OptimizerChoice> optimizer;
  // A command that is run with a world and no strategy has its own. Otherwise that is DDP.
  std::optional<Parallelism> parallel;
  std::optional<std::int64_t> world;
  std::optional<std::int64_t> accumulate;
  std::optional<GraphMode> graphs;
  // These two have no option: only advice proposes them, and only an edit makes them.
  std::vector<EarlyFree> early_frees;
  bool shares_graph_pool = false;

  bool operator==(const Changes&) const = default;

  [[nodiscard]] Parallelism strategy() const { return parallel.value_or(Parallelism::kDdp); }
  [[nodiscard]] std::int64_t gpus() const { return world.value_or(1); }

  [[nodiscard]] std::int64_t parts() const { return accumulate.value_or(1); }
  // A plan with no runs is no change, and neither is a batch in one part.
  [[nodiscard]] bool any() const {
    return !plan.runs.empty() || parts() > 1 ||
           *this != Changes{.plan = plan, .plan_needs = plan_needs, .accumulate = accumulate};
  }
};

}  // namespace vramcast
