// Sizes that the data decides, followed as the batch size is: from where they enter, along the
// dimensions that each operator ties together.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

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

struct OpenSize {
  std::vector<BatchSeed> seeds;
  std::optional<double> most_growth;  // a mask can pick no more than all
};

class SeedFinder {
 public:
  explicit SeedFinder(const Analysis& analysis)
      : analysis_(analysis),
        program_(analysis.program),
        batch_(program_.trace().provenance().batch()) {}

  // Sizes that nothing in the program bounds.
  [[nodiscard]] OpenSize from_outside() const {
    std::map<std::uint32_t, std::vector<TensorUse>> by_line;
    for (const Call& call : program_.calls()) {
      const bool is_drawn = call.is(Trait::kMakesRandom) && call.place.call == CallId::kNone;
      if (call.place.module != 0 || call.results->storages().empty() ||
          (!is_drawn && !is_upload(program_, call))) {
        continue;
      }
      const TensorUse made = program_.first_tensor(*call.results);
      if (made.storage == StorageId::kNone || is_constant(analysis_.flow[made.storage])) continue;
      by_line[program_.origin(analysis_.flow[made.storage].born).stack].push_back(made);
    }
    std::vector<BatchSeed> seeds;
    for (const auto& [stack, tensors] : by_line) {
      for (const TensorUse& made : tensors) {
        if (const std::optional<int> dimension = open_dimension(made, tensors)) {
          seeds.push_back({made, {*dimension, 1, made.tensor->sizes(*dimension)}});
        }
      }
    }
    return {std::move(seeds)};
  }

  // What a mask picks from a tensor whose own size is not among those.
  [[nodiscard]] OpenSize selections(const BatchAxes* outside) const {
    OpenSize size = {.most_growth = 1};
    for (const Call& call : program_.calls()) {
      if (call.results->storages().empty() || call.begin->arguments().storages().empty() ||
          call.place.phase == pb::BACKWARD || !call.is(Trait::kSelects)) {
        continue;
      }
      const TensorUse mask = program_.first_tensor(call.begin->arguments());
      const TensorUse made = program_.first_tensor(*call.results);
      if (made.storage == StorageId::kNone || made.tensor->sizes().empty() ||
          made.tensor->sizes(0) == 0 ||
          (outside != nullptr && outside->axis_count(mask.storage) > 0)) {
        continue;
      }
      size.seeds.push_back({made, {0, 1, made.tensor->sizes(0)}});
      size.most_growth =
          std::max(*size.most_growth, static_cast<double>(element_count(*mask.tensor)) /
                                          static_cast<double>(made.tensor->sizes(0)));
    }
    return size;
  }

 private:
  // A table that serves several steps, such as anchors, is not of one batch's data.
  [[nodiscard]] bool is_constant(const StorageFacts& tensor) const {
    const std::vector<int>& ends = program_.step_ends();
    const auto next = std::ranges::upper_bound(ends, tensor.born);
    return tensor.is_state() || (next != ends.end() && tensor.last_use > *next &&
                                 tensor.freed == program_.trace().events_size());
  }

  [[nodiscard]] std::optional<int> open_dimension(const TensorUse& made,
                                                  const std::vector<TensorUse>& of_line) const {
    const pb::Tensor& shape = *made.tensor;
    const bool is_model_input = analysis_.flow[made.storage].role == pb::Role::BATCH_INPUT;
    if (!is_model_input) return rows_of_table(shape, batch_);
    // Tokens or sound, padded to the longest of each batch. Images differ in two dimensions.
    constexpr size_t kMostCompared = 64;
    const auto others = std::span(of_line).first(std::min(of_line.size(), kMostCompared));
    std::vector<int> open;
    for (int dimension = 0; dimension < shape.sizes_size(); ++dimension) {
      std::set<std::int64_t> sizes;
      for (const TensorUse& other : others) {
        if (other.tensor->sizes_size() == shape.sizes_size())
          sizes.insert(other.tensor->sizes(dimension));
      }
      const bool is_batch = dimension < 2 && !sizes.empty() && *sizes.rbegin() == batch_;
      if (sizes.size() > 1 && !is_batch) open.push_back(dimension);
    }
    return open.size() == 1 ? std::optional(open[0]) : std::nullopt;
  }

  const Analysis& analysis_;
  const Program& program_;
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

// A seed of that size if there is one; else the largest, of which a mask picked a part.
std::string origin_of(const Analysis& analysis, const OpenSize& open, std::int64_t size) {
  const BatchSeed& seed = *std::ranges::max_element(open.seeds, {}, [&](const BatchSeed& one) {
    return std::pair(one.batch.extent == size, one.batch.extent);
  });
  const std::uint32_t stack = analysis.program.origin(analysis.flow[seed.input.storage].born).stack;
  return made_at(analysis.program.trace(), stack).innermost;
}

Finding finding_of(const Analysis& analysis, const DataShape& shape, Bytes bytes) {
  std::string failure;
  if (shape.fails_at) {
    failure = analysis.prediction.oom
                  ? " The card already fails at that size."
                  : fmt::format(" The card fails at about {}.", *shape.fails_at);
  }
  return {"data-dependent",
          bytes,
          shape.source,
          fmt::format("Memory here is {} in a size that the data decides, which enters at {}. It "
                      "was {} in this trace, for tensors such as {}.{}",
                      shape.power > 1 ? "quadratic" : "linear", shape.origin, shape.size,
                      shape.shape, failure),
          "Cap that size in the data set, or work through it in chunks. A smaller batch does not "
          "help where one sample sets it.",
          Gravity::kDoom};
}

// All that grows with one kind of size. Each kind is followed by itself, since a tensor of labels
// by detections is not quadratic in either.
class SizedTensors {
 public:
  SizedTensors(const Analysis& analysis, OpenSize open)
      : analysis_(analysis), open_(std::move(open)) {
    if (open_.seeds.empty()) return;
    AxisSpread& spread = spread_.emplace(analysis.program, false);
    for (const BatchSeed& seed : open_.seeds) spread.axes().mark(seed.input, seed.batch);
    spread.spread();
    axes_ = &spread.axes();
    for (const StorageId storage : analysis.flow.storages()) {
      const int power = powers_.emplace_back(axes_->axis_count(storage));
      if (power > 0 && analysis.flow[storage].shape != nullptr) by_power_[power].push_back(storage);
    }
  }

  [[nodiscard]] const BatchAxes* axes() const { return axes_; }

  void report(Findings& found) const {
    std::vector<DataShape> shapes;
    for (const auto& [power, storages] : by_power_) add_lines(power, storages, shapes);
    if (shapes.empty()) return;
    // What would grow fastest, or in a job that fails as it is, what is large now.
    const DataShape& worst = *std::ranges::max_element(shapes, {}, [&](const DataShape& one) {
      return std::pair(analysis_.prediction.oom ? 0 : one.power, one.bytes);
    });
    const Bytes bytes = largest_crowd(analysis_, by_power_.at(worst.power)).bytes;
    const bool is_lost = loses_track();
    const std::optional<double> factor = is_lost ? std::nullopt : failing_factor(bytes);
    for (DataShape& shape : shapes) {
      if (factor)
        shape.fails_at = std::llround(std::ceil(static_cast<double>(shape.size) * *factor));
    }
    // A crowded image has a hundred times the labels of an ordinary one, and seldom a thousand.
    constexpr double kPlausible = 1000;
    const bool is_alarming =
        open_.most_growth
            ? worst.power > 1 && factor
            : worst.power > 1 ||
                  ((factor || is_lost) && bytes.times(kPlausible) >= analysis_.scenario.capacity);
    if (is_alarming) found.list.push_back(finding_of(analysis_, worst, bytes));
    found.data_shapes.insert(found.data_shapes.end(), shapes.begin(), shapes.end());
  }

 private:
  // Most of a pass grows with the length of the model's input. Where it seems not to, a window or a
  // stride has made another size of it.
  [[nodiscard]] bool loses_track() const {
    const auto is_input = [&](const BatchSeed& seed) {
      return analysis_.flow[seed.input.storage].role == pb::Role::BATCH_INPUT;
    };
    if (std::ranges::none_of(open_.seeds, is_input)) return false;
    const auto most_of = [&](auto test) {
      return std::ranges::max(analysis_.history.total_of(test));
    };
    const auto is_saved = [&](const HeldBlock& block) {
      return block.storage != StorageId::kNone &&
             analysis_.categories.of(block.storage) == Category::kActivations;
    };
    const Bytes followed = most_of([&](const HeldBlock& block) {
      return is_saved(block) && powers_[index_of(block.storage)] > 0;
    });
    return followed + followed < most_of(is_saved);
  }

  [[nodiscard]] std::optional<double> failing_factor(Bytes bytes) const {
    // A job that fails as it is does so for another reason.
    if (analysis_.prediction.oom && !matters(analysis_, bytes)) return std::nullopt;
    const std::optional<double> factor =
        Trial(analysis_.simulator, analysis_.scenario).failing_growth(powers_);
    return factor && *factor <= open_.most_growth.value_or(*factor) ? factor : std::nullopt;
  }

  void add_lines(int power, const std::vector<StorageId>& storages,
                 std::vector<DataShape>& shapes) const {
    std::map<std::uint32_t, std::vector<StorageId>> by_stack;
    for (const StorageId storage : storages) {
      by_stack[analysis_.program.origin(analysis_.flow[storage].born).stack].push_back(storage);
    }
    std::map<std::string, std::vector<StorageId>> by_line;
    for (const auto& [stack, made] : by_stack) {
      std::ranges::copy(
          made, back_inserter(by_line[made_at(analysis_.program.trace(), stack).innermost]));
    }
    for (const auto& [line, made] : by_line) {
      const Crowd crowd = largest_crowd(analysis_, made);
      if (crowd.storages.empty()) continue;
      const StorageId largest = largest_of(analysis_, crowd.storages);
      const std::int64_t size = size_behind(*axes_, largest, *analysis_.flow[largest].shape);
      shapes.push_back({line, origin_of(analysis_, open_, size), power, crowd.bytes,
                        shape_of(analysis_, largest), size});
    }
  }

  const Analysis& analysis_;
  OpenSize open_;
  std::optional<AxisSpread> spread_;
  const BatchAxes* axes_ = nullptr;  // null if there is no seed
  std::vector<int> powers_ = {0};    // by storage
  std::map<int, std::vector<StorageId>> by_power_;
};

}  // namespace

void check_data_shapes(const Analysis& analysis, Findings& found) {
  const SeedFinder finder(analysis);
  const SizedTensors outside(analysis, finder.from_outside());
  outside.report(found);
  SizedTensors(analysis, finder.selections(outside.axes())).report(found);
  std::ranges::stable_sort(found.data_shapes, std::greater(), [](const DataShape& one) {
    return std::tuple(one.fails_at.has_value(), one.power, one.bytes);
  });
}

}  // namespace vramcast
