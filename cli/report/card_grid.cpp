#include "cli/report/card_grid.h"

#include <algorithm>
#include <set>

#include "base/input_error.h"
#include "base/limits.h"
#include "base/parallel.h"
#include "cli/advised.h"
#include "job/values.h"

namespace vramcast::cli {
namespace {

// A well-known one of each size, from 8 to 80 GB.
constexpr const char* kUsualGridCards = "3070,2080ti,t4,4090,a100-40gb,h100";
constexpr size_t kMostGridBatches = 16;

// Powers of two away from the asked one: two below it, where there is room, and the rest above.
std::set<std::int64_t> batches_around(std::int64_t asked) {
  constexpr size_t kColumns = 5;
  std::set<std::int64_t> batches = {asked, std::max<std::int64_t>(asked / 2, 1),
                                    std::max<std::int64_t>(asked / 4, 1)};
  for (std::int64_t batch = 2 * asked; batches.size() < kColumns && batch <= kLargestBatch;
       batch *= 2) {
    batches.insert(batch);
  }
  return batches;
}

std::vector<std::int64_t> grid_batches(const ReportFlags& flags, Simulator& simulator,
                                       std::int64_t asked) {
  std::set<std::int64_t> batches = {asked};
  for (const std::string& batch : number_items(flags.grid_batches, "--grid-bs")) {
    batches.insert(parse_count(batch, "--grid-bs", kLargestBatch));
  }
  if (batches.size() > kMostGridBatches) {
    throw InputError("--grid-bs is limited to {} batch sizes, with the one that is asked about",
                     kMostGridBatches);
  }
  if (flags.grid_batches.empty() && simulator.can_change_batch()) batches = batches_around(asked);
  return {batches.begin(), batches.end()};
}

}  // namespace

CardGrid::CardGrid(const ReportFlags& flags, Question& question, Simulator& simulator)
    : engine_(question.engine), changes_(question.jobs.front().changes) {
  const Scenario asked = engine_.scenario_of(question.jobs.front());
  batches_ = grid_batches(flags, simulator, asked.batch);

  // So a cell is what `simulate` says with these flags and another --gpu.
  TypedOptions others = flags.options;
  others["gpu"] =
      flags.grid_gpus.empty() ? std::vector<std::string>{kUsualGridCards} : flags.grid_gpus;
  others.erase("memory");
  const auto is_like = [](const Scenario& one) {
    return [&one](const Scenario& other) {
      return one.gpu->id == other.gpu->id && one.capacity == other.capacity;
    };
  };
  if (asked.knows_capacity()) cards_.push_back(asked);
  for (const Job& job : read_jobs(others)) {
    const Scenario card = engine_.scenario_of(job);
    if (std::ranges::none_of(cards_, is_like(card))) cards_.push_back(card);
  }
  std::ranges::stable_sort(cards_, {}, &Scenario::capacity);
  if (asked.knows_capacity()) {
    asked_card_ = std::ranges::find_if(cards_, is_like(asked)) - cards_.begin();
  }
}

Json CardGrid::predicted(const Prediction& asked, Deadline deadline) const {
  const size_t columns = batches_.size();
  std::vector<Json> cells(cards_.size() * columns);
  std::vector<std::shared_ptr<Predictor>> shared(cells.size());  // held, so that each is made once
  for_each_in_parallel(cells.size(), [&](size_t i) {
    Scenario scenario = cards_[i / columns];
    scenario.batch = batches_[i % columns];
    if (i / columns == asked_card_ && scenario.batch == asked.scenario.batch) {
      cells[i] = outcome_json(asked);
    } else if (!has_passed(deadline)) {
      shared[i] = engine_.predictor_for(changes_, *scenario.gpu);
      cells[i] = outcome_json(shared[i]->predict(scenario));
    }
  });

  Json grid = {{"batches", Json::array()},
               {"cards", Json::array()},
               {"timed_out", std::ranges::any_of(cells, &Json::is_null)}};
  for (const std::int64_t batch : batches_) grid["batches"].push_back(or_null(batch));
  for (size_t row = 0; row < cards_.size(); ++row) {
    const Gpu& gpu = *cards_[row].gpu;
    const auto results = std::span(cells).subspan(row * columns, columns);
    grid["cards"].push_back({{"gpu", or_null(gpu.id)},
                             {"name", gpu.id.empty() ? Json() : Json(gpu.card.name)},
                             {"capacity_bytes", cards_[row].capacity.count()},
                             {"is_asked", row == asked_card_},
                             {"results", Json::array_t(results.begin(), results.end())}});
  }
  return grid;
}

}  // namespace vramcast::cli
