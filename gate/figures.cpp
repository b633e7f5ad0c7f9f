#include "gate/figures.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "analyzer/difference.h"
#include "base/text.h"

namespace vramcast::gate {
namespace {

// People review a baseline's changes, so it is kept short.
constexpr size_t kMostModulesKept = 80;
constexpr size_t kMostInputsKept = 6;

// The analyzer's arithmetic on shares holds for microseconds as it does for bytes.
std::vector<Share> as_shares(const Amounts& amounts) {
  std::vector<Share> shares;
  for (const auto& [name, amount] : amounts) shares.push_back({name, Bytes(amount)});
  return shares;
}

std::int64_t in_microseconds(double seconds) { return std::llround(seconds * 1e6); }

class OriginTally {
 public:
  void add(const std::string& module, const std::string& source, const std::string& op,
           double amount) {
    modules_[printable(module)] += amount;
    lines_[{printable(source), printable(op)}] += amount;
  }

  [[nodiscard]] Origins origins() const {
    Origins origins;
    std::vector<Share> modules;
    for (const auto& [name, amount] : modules_)
      modules.push_back({name, Bytes(std::llround(amount))});
    for (const Share& one : rolled_up(modules, kMostModulesKept)) {
      origins.modules[one.name] = one.bytes.count();
    }
    for (const auto& [line, amount] : lines_) {
      origins.lines[line.first][line.second] = std::llround(amount);
    }
    return origins;
  }

 private:
  std::map<std::string, double> modules_;
  std::map<std::pair<std::string, std::string>, double> lines_;
};

Origins memory_origins(const Analysis& analysis) {
  OriginTally tally;
  for (const HeldBlock& block : blocks_at(analysis.history, analysis.history.peak())) {
    const BlockLabel label = label_of(analysis, block, analysis.peak_event());
    tally.add(label.module, label.source, label.op, static_cast<double>(block.bytes.count()));
  }
  return tally.origins();
}

Origins time_origins(const Analysis& analysis) {
  OriginTally tally;
  const std::vector<double> seconds = analysis.simulator.seconds_by_call(analysis.scenario);
  for (size_t i = 1; i < seconds.size(); ++i) {
    if (seconds[i] <= 0) continue;
    Place within = analysis.program.calls()[i].place;
    within.call = static_cast<CallId>(i);
    const Site site = analysis.program.describe(within);
    tally.add(site.module.substr(0, site.module.rfind(" (")), site.source, site.op,
              seconds[i] * 1e6);
  }
  return tally.origins();
}

Amounts without_zeros(Amounts amounts) {
  std::erase_if(amounts, [](const auto& one) { return one.second <= 0; });
  return amounts;
}

Amounts pools_of(const Analysis& analysis) {
  const DevicePeaks& peaks = analysis.playback.peaks;
  // A pool keeps its peak, though the warm-up before a capture may be what reserves most.
  const Bytes in_graphs =
      std::ranges::max(analysis.history.levels(), {}, &Level::private_reserved).private_reserved;
  return without_zeros({{"private_pools", in_graphs.count()},
                        {"eager_cache", (peaks.reserved - in_graphs).count()},
                        {"libraries", (peaks.taken - peaks.reserved).count()},
                        {"context", analysis.scenario.context().count()}});
}

Amounts categories_of(const Analysis& analysis) {
  const std::vector<HeldBlock> blocks = blocks_at(analysis.history, analysis.history.peak());
  Amounts amounts;
  for (const Share& one : category_shares(break_down(analysis, blocks, analysis.peak_event()))) {
    amounts[one.name] = one.bytes.count();
  }
  return without_zeros(amounts);
}

std::vector<std::string> inputs_of(const Analysis& analysis) {
  std::vector<std::string> calls;
  const auto add = [&](const std::vector<std::string>& shapes) {
    const std::string line = printable(inputs_line(shapes));
    if (!line.empty() && calls.size() < kMostInputsKept && std::ranges::count(calls, line) == 0) {
      calls.push_back(line);
    }
  };
  add(analysis.prediction.worst_step.shapes);
  const ModelInputs& inputs = analysis.simulator.inputs();
  for (const int call : inputs.training_calls()) add(inputs.at(call));
  return calls;
}

std::vector<Growth> only_grown(std::vector<Growth> all) {
  std::erase_if(all, [](const Growth& one) { return one.change() <= 0; });
  std::ranges::stable_sort(all, std::greater(), &Growth::change);
  return all;
}

std::vector<Growth> only_grown(const std::vector<Pair>& pairs) {
  std::vector<Growth> all;
  all.reserve(pairs.size());
  for (const Pair& pair : pairs) all.push_back({pair.name, pair.a.count(), pair.b.count()});
  return only_grown(std::move(all));
}

size_t levels_of(const Amounts& modules) {
  size_t levels = 1;
  for (const auto& one : modules) levels = std::max(levels, split(one.first, '.').size());
  return levels;
}

struct LineUse {
  std::int64_t number, amount;
  std::string name;
};

// By file and operator, in the order of their lines.
using LineUses = std::map<std::pair<std::string, std::string>, std::vector<LineUse>>;

LineUses uses_in(const Origins& origins) {
  LineUses uses;
  for (const auto& [source, operators] : origins.lines) {
    const size_t colon = std::min(source.rfind(':'), source.size());
    const std::int64_t number = colon < source.size() ? std::atoi(&source[colon + 1]) : 0;
    for (const auto& [op, amount] : operators) {
      const std::string name =
          source.empty() || op.empty() ? source + op : fmt::format("{} ({})", source, op);
      uses[{source.substr(0, colon), op}].push_back({number, amount, name});
    }
  }
  for (auto& one : uses) std::ranges::sort(one.second, {}, &LineUse::number);
  return uses;
}

// An edit moves lines and keeps their order. Where lines have come or gone, one of the same amount
// is taken to be the same line, and of the rest, the nearest.
void match_lines(std::vector<LineUse> before, std::vector<LineUse> now, std::vector<Growth>& all) {
  if (before.size() == now.size()) {
    for (size_t i = 0; i < now.size(); ++i) {
      all.push_back({now[i].name, before[i].amount, now[i].amount});
    }
    return;
  }
  std::vector<std::tuple<bool, std::int64_t, size_t, size_t>> matches;
  for (size_t i = 0; i < before.size(); ++i) {
    for (size_t j = 0; j < now.size(); ++j) {
      matches.emplace_back(before[i].amount != now[j].amount,
                           std::abs(before[i].number - now[j].number), i, j);
    }
  }
  std::ranges::sort(matches);
  std::vector<bool> is_taken(before.size());
  std::vector<std::optional<std::int64_t>> earlier(now.size());
  for (const auto& [differs, distance, i, j] : matches) {
    if (is_taken[i] || earlier[j]) continue;
    is_taken[i] = true;
    earlier[j] = before[i].amount;
  }
  for (size_t j = 0; j < now.size(); ++j) {
    all.push_back({now[j].name, earlier[j].value_or(0), now[j].amount});
  }
}

}  // namespace

Figures figures_of(const Analysis& analysis) {
  const Prediction& prediction = analysis.prediction;
  const std::string& pytorch = analysis.program.trace().provenance().software().pytorch();
  return {.batch = analysis.scenario.batch,
          .allocated = prediction.peaks.allocated,
          .device = prediction.on_device(prediction.peaks),
          .step_microseconds = prediction.time ? in_microseconds(prediction.time->step) : 0,
          .software = "vramcast " VRAMCAST_VERSION +
                      (pytorch.empty() ? "" : ", PyTorch " + printable(pytorch)),
          .inputs = inputs_of(analysis),
          .pools = pools_of(analysis),
          .categories = categories_of(analysis),
          .memory = memory_origins(analysis),
          .time = time_origins(analysis)};
}

std::vector<Growth> grown_amounts(const Amounts& before, const Amounts& now) {
  return only_grown(paired(as_shares(before), as_shares(now)));
}

std::vector<Growth> grown_modules(const Origins& before, const Origins& now) {
  // One of them may have been gathered further up than the other.
  const size_t levels = std::min(levels_of(before.modules), levels_of(now.modules));
  return only_grown(paired_modules(cut_to_levels(as_shares(before.modules), levels),
                                   cut_to_levels(as_shares(now.modules), levels)));
}

std::vector<Growth> grown_lines(const Origins& before, const Origins& now) {
  LineUses earlier = uses_in(before);
  std::vector<Growth> all;
  for (const auto& [key, uses] : uses_in(now)) match_lines(earlier[key], uses, all);
  return only_grown(std::move(all));
}

}  // namespace vramcast::gate
