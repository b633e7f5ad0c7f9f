// Sizes that the data decides, followed as the batch size is: from where they enter, along the
// dimensions that each operator ties together.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "analyzer/findings/checks.h"
#include "simulator/batch/axis_spread.h"

namespace vramcast {
namespace {

// Boxes and the like: a few columns, and a row for each. A larger one is a grid of anchors.
std::optional<int> rows_of_table(const pb::Tensor& tensor, std::int64_t batch) {
  constexpr std::int64_t kFewestColumns = 4;
  constexpr std::int64_t kMostColumns = 16;
  constexpr std::int64_t kMostRows = 4096;
  const int rank = tensor.sizes_size();
  const bool is_padded = rank == 3 && tensor.sizes(0) == batch;
  if (!is_padded && (rank != 2 || tensor.sizes(0) == batch)) return std::nullopt;
  const std::int64_t columns = tensor.sizes(rank - 1);
  const bool fits =
      columns >= kFewestColumns && columns <= kMostColumns && tensor.sizes(rank - 2) <= kMostRows;
  return fits ? std::optional(rank - 2) : std::nullopt;
}

bool is_floating(const pb::Trace& trace, const pb::Tensor& tensor) {
  const std::string& type = entry(trace.strings(), tensor.type());
  return type != "Long" && type != "Int" && type != "Bool";
}

class SeedFinder {
 public:
  explicit SeedFinder(const Analysis& analysis)
      : analysis_(analysis), tree_(analysis.tree), batch_(tree_.trace().provenance().batch()) {}

  // Sizes that nothing in the program bounds.
  [[nodiscard]] std::vector<BatchSeed> from_outside() const {
    std::map<std::uint32_t, std::vector<TensorUse>> by_line;
    for (const Call& call : tree_.calls()) {
      const bool is_drawn =
          call.op->name().starts_with("aten::rand") && call.place.call == CallId::kNone;
      if (call.place.module != 0 || call.results->storages().empty() ||
          (!is_drawn && !is_upload(tree_, call))) {
        continue;
      }
      const TensorUse made = tree_.tensors(*call.results)[0];
      if (made.storage == StorageId::kNone || analysis_.flow[made.storage].is_state()) continue;
      by_line[tree_.origin(analysis_.flow[made.storage].born).stack].push_back(made);
    }
    std::vector<BatchSeed> seeds;
    for (const auto& [stack, tensors] : by_line) {
      for (const TensorUse& made : tensors) {
        if (const std::optional<int> dimension = open_dimension(made, tensors)) {
          seeds.push_back({made, {*dimension, 1, made.tensor->sizes(*dimension)}});
        }
      }
    }
    return seeds;
  }

  [[nodiscard]] std::vector<BatchSeed> selections() const {
    std::vector<BatchSeed> seeds;
    for (const Call& call : tree_.calls()) {
      const std::string& name = call.op->name();
      if (call.results->storages().empty() || call.place.phase == pb::BACKWARD ||
          (name != "aten::nonzero" && name.find("unique") == std::string::npos)) {
        continue;
      }
      const TensorUse made = tree_.tensors(*call.results)[0];
      if (!made.tensor->sizes().empty()) seeds.push_back({made, {0, 1, made.tensor->sizes(0)}});
    }
    return seeds;
  }

 private:
  [[nodiscard]] std::optional<int> open_dimension(const TensorUse& made,
                                                  const std::vector<TensorUse>& of_line) const {
    const pb::Tensor& shape = *made.tensor;
    const bool is_model_input = analysis_.flow[made.storage].role == pb::Role::BATCH_INPUT;
    if (!is_model_input) return rows_of_table(shape, batch_);
    // Token ids, padded to the longest of each batch.
    if (shape.sizes_size() != 2 || is_floating(tree_.trace(), shape)) return std::nullopt;
    const auto differs = [&](const TensorUse& other) {
      return other.tensor->sizes_size() == 2 && other.tensor->sizes(1) != shape.sizes(1);
    };
    constexpr size_t kMostCompared = 64;
    const auto others = std::span(of_line).first(std::min(of_line.size(), kMostCompared));
    return std::ranges::any_of(others, differs) ? std::optional(1) : std::nullopt;
  }

  const Analysis& analysis_;
  const CallTree& tree_;
  std::int64_t batch_;
};

// Of two sizes that grow together, such as labels and their candidates, the smaller is the cause.
std::int64_t size_behind(const BatchAxes& axes, StorageId storage, const pb::Tensor& shape) {
  std::int64_t least = 0;
  for (const BatchDimension& one : axes.dimensions({&shape, storage, 0})) {
    least = least == 0 ? one.extent : std::min(least, one.extent);
  }
  return least;
}

std::string failure_text(const Analysis& analysis, const DataShape& shape) {
  if (analysis.prediction.oom) return "The card already fails at that size.";
  if (!shape.fails_at) return {};
  return fmt::format("The card fails at about {}.", *shape.fails_at);
}

Finding finding_of(const Analysis& analysis, const DataShape& shape, Bytes bytes) {
  return {"data-dependent", bytes, shape.source,
          fmt::format("Memory here is {} in a size that the data decides, which enters at {}. It "
                      "was {} in this trace, for {} and {} in all. {}",
                      shape.power > 1 ? "quadratic" : "linear", shape.origin, shape.size,
                      shape.shape, to_string(bytes), failure_text(analysis, shape)),
          "Cap that size in the data set, or work through it in chunks. A smaller batch does not "
          "help where one sample sets it."};
}

}  // namespace

void check_data_shapes(const Analysis& analysis, Findings& found) {
  const SeedFinder finder(analysis);
  std::vector<BatchSeed> seeds = finder.from_outside();
  const bool is_unbounded = !seeds.empty();
  for (const BatchSeed& seed : finder.selections()) seeds.push_back(seed);
  if (seeds.empty()) return;
  AxisSpread spread(analysis.tree, false);
  for (const BatchSeed& seed : seeds) spread.axes().mark(seed.input, seed.batch);
  spread.spread();

  std::vector<int> powers = {0};
  std::map<std::pair<int, std::uint32_t>, std::vector<StorageId>> by_stack;
  for (const StorageId storage : analysis.flow.storages()) {
    const int power = powers.emplace_back(spread.axes().axis_count(storage));
    if (power == 0 || analysis.flow[storage].shape == nullptr) continue;
    by_stack[{power, analysis.tree.origin(analysis.flow[storage].born).stack}].push_back(storage);
  }
  std::map<std::pair<int, std::string>, std::vector<StorageId>> by_line;
  std::map<int, std::vector<StorageId>> by_power;
  for (const auto& [key, storages] : by_stack) {
    for (auto* list : {&by_line[{key.first, source_line(analysis.tree.trace(), key.second)}],
                       &by_power[key.first]}) {
      list->insert(list->end(), storages.begin(), storages.end());
    }
  }
  if (by_line.empty()) return;

  const std::optional<double> ratio = analysis.simulator.failing_growth(analysis.scenario, powers);
  const std::string origin =
      analysis.tree.describe(analysis.flow[seeds[0].input.storage].born).source;
  for (const auto& [key, storages] : by_line) {
    const Crowd crowd = largest_crowd(analysis, storages);
    if (crowd.storages.empty()) continue;
    const StorageId largest = largest_of(analysis, crowd.storages);
    DataShape& shape = found.data_shapes.emplace_back(
        DataShape{key.second, origin, key.first, crowd.bytes, shape_of(analysis, largest),
                  size_behind(spread.axes(), largest, *analysis.flow[largest].shape)});
    if (ratio) shape.fails_at = std::llround(std::ceil(static_cast<double>(shape.size) * *ratio));
  }
  std::ranges::stable_sort(found.data_shapes, std::greater(),
                           [](const DataShape& one) { return std::pair(one.power, one.bytes); });
  if (found.data_shapes.empty()) return;

  // A crowded image has a hundred times the labels of an ordinary one, and seldom a thousand.
  constexpr double kPlausible = 1000;
  const DataShape& worst = found.data_shapes.front();
  const Bytes bytes = largest_crowd(analysis, by_power[worst.power]).bytes;
  if (worst.power > 1 || (is_unbounded && bytes.times(kPlausible) >= analysis.scenario.capacity)) {
    found.list.push_back(finding_of(analysis, worst, bytes));
  }
}

}  // namespace vramcast
