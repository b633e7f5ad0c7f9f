#include "engine/further/size_runs.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <deque>
#include <map>

#include "base/limits.h"
#include "engine/further/law_fit.h"
#include "engine/further/storage_sites.h"
#include "job/recipe.h"
#include "program/storages.h"
#include "proto/trace_summary.h"

namespace vramcast {
namespace {

bool is_exact(const Law& law) { return !law.coefficients().empty() && law.error() == 0; }

// Of one size.
class SizeRuns {
 public:
  SizeRuns(const TraceRequest& base, const FurtherRunner& runner, const StorageSites& traced,
           std::string name, std::int64_t value)
      : base_(base), runner_(runner), traced_(traced) {
    size.set_name(std::move(name));
    size.set_value(value);
  }

  // Two runs settle most laws. A third is made only for those that they do not.
  bool measure(const Program& program) {
    const std::vector<std::int64_t> values = other_values(size.value(), size.name() == kBatchName);
    for (size_t next = 0; next < values.size() && runs_.size() < 3;) {
      const size_t count = std::min<size_t>(next == 0 ? 2 : 1, values.size() - next);
      run(std::span(values).subspan(next, count), std::ssize(program.step_ends()));
      next += count;
      if (runs_.size() >= 2 && fit(program)) break;
    }
    return runs_.size() >= 2;
  }

  pb::FurtherRuns::Size size;
  std::vector<const Law*> laws;  // by storage

 private:
  void run(std::span<const std::int64_t> values, std::int64_t traced_steps) {
    std::vector<TraceRequest> requests(values.size(), base_);
    for (size_t i = 0; i < values.size(); ++i) {
      if (size.name() == kBatchName) {
        requests[i].batch = values[i];
      } else {
        add_to_recipe({.sizes = {.by_name = {{size.name(), std::to_string(values[i])}}}},
                      requests[i].recipe);
      }
    }
    runner_(requests, [&](size_t i, const pb::Trace& trace) {
      // A data set may be too small for even two such batches.
      if (!ran_to_its_end(trace.outcome()) ||
          summarize(trace).steps < std::min<std::int64_t>(traced_steps, 2)) {
        return;
      }
      runs_.emplace_back(Program(trace));
      size.add_others(values[i]);
    });
  }

  // Whether all that matters has an exact law.
  bool fit(const Program& program) {
    constexpr double kNegligible = 1e-3;  // of the largest
    std::vector<const StorageSites*> all = {&traced_};
    for (const StorageSites& one : runs_) all.push_back(&one);
    const StorageSites::Grouping grouping(all);
    std::unordered_map<SiteHash, std::vector<Measurement>> groups;
    for (size_t i = 0; i < all.size(); ++i) {
      const std::int64_t value = i == 0 ? size.value() : size.others(static_cast<int>(i) - 1);
      for (const auto& [group, bytes] : all[i]->measure(grouping)) {
        if (i > 0 && !groups.contains(group)) continue;
        groups[group].push_back({static_cast<double>(value), static_cast<double>(bytes.count())});
      }
    }
    for (const auto& [group, measured] : groups) {
      Law& law = by_group_[group] = fit_law(measured);
      law.set_is_of_total(grouping.is_counted_otherwise(group));
    }
    double largest = 0;
    double largest_inexact = 0;
    laws.assign(program.allocations().size(), nullptr);
    for (size_t id = 1; id < laws.size(); ++id) {
      const SiteHash group = traced_.group_of(id, grouping);
      laws[id] = &by_group_[group];
      if (!is_exact(*laws[id])) laws[id] = power_by_bytes(id).value_or(laws[id]);
      // A convolution's workspace is asked of cuDNN, and follows no law.
      const auto storage = static_cast<StorageId>(id);
      if (!program.storages()[storage].is_operand &&
          program.call(program.producer(storage)).is(Trait::kOfConvolution)) {
        continue;
      }
      const double bytes = std::ranges::max(groups[group], {}, &Measurement::bytes).bytes;
      largest = std::max(largest, bytes);
      if (!is_exact(*laws[id])) largest_inexact = std::max(largest_inexact, bytes);
    }
    return largest_inexact <= largest * kNegligible;
  }

  // If there is just one power for which every run has a counterpart.
  std::optional<const Law*> power_by_bytes(size_t storage) {
    const auto traced = static_cast<double>(size.value());
    std::vector<int> degrees;
    for (int degree = 0; degree <= 2; ++degree) {
      bool holds = true;
      for (size_t i = 0; i < runs_.size(); ++i) {
        const double ratio = static_cast<double>(size.others(static_cast<int>(i))) / traced;
        holds = holds && runs_[i].has_counterpart(traced_, storage, std::pow(ratio, degree));
      }
      if (holds) degrees.push_back(degree);
    }
    if (degrees.size() != 1) return std::nullopt;
    Law& law = powers_[degrees[0]] = Law();
    law.mutable_coefficients()->Resize(degrees[0], 0);
    law.add_coefficients(std::pow(traced, -degrees[0]));
    return &law;
  }

  const TraceRequest& base_;
  const FurtherRunner& runner_;
  const StorageSites& traced_;
  std::vector<StorageSites> runs_;
  std::unordered_map<SiteHash, Law> by_group_;
  std::map<int, Law> powers_;
};

std::map<std::string, std::int64_t> sizes_to_measure(const TraceRequest& base) {
  std::map<std::string, std::int64_t> sizes;
  if (takes_batch(base.recipe)) sizes[std::string(kBatchName)] = base.batch;
  for (const auto& [name, text] : named_sizes(base.recipe)) {
    std::int64_t value = 0;
    const auto read = std::from_chars(text.data(), text.data() + text.size(), value);
    if (read.ptr == text.data() + text.size() && value > 0) sizes[name] = value;
  }
  std::erase_if(sizes, [](const auto& one) { return one.second > kLargestBatch; });
  return sizes;
}

}  // namespace

std::vector<std::int64_t> other_values(std::int64_t traced, bool is_batch) {
  constexpr std::int64_t kLargestUnit = 32;
  const std::int64_t unit =
      std::clamp<std::int64_t>(traced / 4, 1, std::min(traced & -traced, kLargestUnit));
  const std::int64_t step = std::int64_t{1}
                            << (std::bit_width(static_cast<std::uint64_t>(unit)) - 1);
  std::vector<std::int64_t> values;
  // In quarters. A far one shows a size that is padded; a length has a limit in many a model.
  for (const std::int64_t quarters :
       is_batch ? std::array{16, 2, 6, 8, 12} : std::array{8, 2, 3, 1, 12}) {
    const std::int64_t value = (traced * quarters / 4 + step / 2) / step * step;
    // At 1, operators take other paths.
    if (value > 1 && value != traced && value <= kLargestBatch &&
        std::ranges::count(values, value) == 0) {
      values.push_back(value);
    }
  }
  return values;
}

void measure_laws(const TraceRequest& base, const FurtherRunner& runner, const std::string& only,
                  pb::Trace& trace) {
  std::map<std::string, std::int64_t> sizes = sizes_to_measure(base);
  std::erase_if(sizes, [&](const auto& one) { return !only.empty() && one.first != only; });
  if (sizes.empty()) return;
  const Program program(trace);
  const StorageSites traced(program);
  std::deque<SizeRuns> measured;
  for (const auto& [name, value] : sizes) {
    SizeRuns& runs = measured.emplace_back(base, runner, traced, name, value);
    if (!runs.measure(program)) measured.pop_back();
  }
  pb::FurtherRuns& further = *trace.mutable_further_runs();
  for (const SizeRuns& runs : measured) *further.add_sizes() = runs.size;
  std::unordered_map<std::string, std::uint32_t> known;
  for (size_t id = 1; id < program.allocations().size() && !measured.empty(); ++id) {
    pb::FurtherRuns::Growth growth;
    for (const SizeRuns& runs : measured) *growth.add_laws() = *runs.laws[id];
    const auto [place, is_new] = known.try_emplace(growth.SerializeAsString(), known.size() + 1);
    if (is_new) *further.add_growths() = growth;
    trace.mutable_events(program.allocations()[id].event)
        ->mutable_allocate()
        ->set_growth(place->second);
  }
}

}  // namespace vramcast
