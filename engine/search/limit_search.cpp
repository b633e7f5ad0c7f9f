#include "engine/search/limit_search.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <numeric>

#include "base/parallel.h"
#include "job/recipe.h"
#include "job/values.h"

namespace vramcast {
namespace {

constexpr double kSame = 1.002;

std::int64_t scaled(std::int64_t value, double factor) {
  return static_cast<std::int64_t>(static_cast<double>(value) * factor);
}

// The one with the most factors of two, near the middle. A model's limits are such numbers.
std::int64_t round_between(std::int64_t low, std::int64_t high) {
  const double ratio = static_cast<double>(high) / static_cast<double>(low);
  const std::int64_t least = std::max(scaled(low, std::pow(ratio, 0.25)), low + 1);
  std::int64_t value = std::max(scaled(low, std::pow(ratio, 0.75)), least);
  while ((value & (value - 1)) >= least) value &= value - 1;
  return value;
}

// The search for one job's limit.
class Bracket {
 public:
  Bracket(const Evidence& evidence, Limit& limit, const LimitRequest& request)
      : evidence_(evidence), limit_(limit), request_(request) {}

  // Takes in the runs that have been made.
  void update() {
    for (; seen_ < evidence_.runs().size(); ++seen_) {
      if (const auto value = value_in(evidence_.runs()[seen_]))
        add(*value, evidence_.runs()[seen_]);
    }
    const auto passed = std::find_if(points_.rbegin(), points_.rend(),
                                     [](const auto& one) { return one.second.passes; });
    if (passed == points_.rend()) return;
    limit_.value = passed->first;
    limit_.prediction = passed->second.prediction;
  }

  // Nothing once the limit is found.
  std::optional<std::int64_t> next() {
    const std::int64_t low = limit_.value;
    const std::int64_t high = least_failing();
    limit_.note = failures_.contains(high)
                      ? fmt::format("at {}={}, {}", request_.name, high, failures_[high]->error)
                      : "";
    const std::int64_t least = std::max(scaled(low, 1 + request_.tolerance), low + 1);
    if (least >= high || (low == 0 && failures_.contains(high) && high <= limit_.start)) return {};
    std::optional<std::int64_t> value = replayed(high);
    if (has_stopped_growing()) {
      limit_.note =
          fmt::format("memory no longer grows with {}, so a larger one may fit too", request_.name);
      return std::nullopt;
    }
    // What sets the peak has levelled off, which the replay does not know.
    if (has_level_peak(low, [](const Prediction& /*earlier*/) { return true; })) value.reset();
    if (value && *value < least && low > 0) return std::nullopt;
    const bool is_refuted = value >= high - 1 && high <= limit_.ceiling;
    if (!value || is_refuted) value = blind(low, least, high);
    const std::int64_t unit = unit_near(*value);
    const std::int64_t down = std::clamp(*value, low + 1, high - 1) / unit * unit;
    const std::int64_t chosen = down > low ? down : down + unit;
    if (chosen >= high || points_.contains(chosen)) return std::nullopt;
    return chosen;
  }

  // Other cards can then learn from its run.
  [[nodiscard]] bool seeks_ceiling() const { return failures_.contains(least_failing()); }

 private:
  struct Point {
    bool passes = false;
    std::optional<Prediction> prediction;  // nothing if the run did not get to its end
  };

  [[nodiscard]] Job at(std::int64_t value) const {
    return limit_.job.at_size(request_.name, value);
  }

  // If that is a run of this job, on any card.
  [[nodiscard]] std::optional<std::int64_t> value_in(const Run& run) const {
    const auto named = run.job.sizes.by_name.find(request_.name);
    std::optional<std::int64_t> value = run.job.sizes.batch;
    if (request_.name != kBatchName) {
      if (named == run.job.sizes.by_name.end()) return std::nullopt;
      value = parse_count(named->second, request_.name, kLargestBatch);
    }
    if (!value) return std::nullopt;
    Job same = at(*value);
    same.machine = run.job.machine;
    return evidence_.run_of(same, run.kind) == &run ? value : std::nullopt;
  }

  void add(std::int64_t value, const Run& run) {
    const bool is_own = run.job.machine == limit_.job.machine;
    if (run.failure) {
      if (is_own && !request_.outlives_failures) std::rethrow_exception(run.failure);
      // A card on which nothing has run may be the cause itself.
      if (is_own || std::ranges::count(working_, run.job.machine) > 0) failures_[value] = &run;
      return;
    }
    if (run.engine) {
      working_.push_back(run.job.machine);
      common_ = std::gcd(common_, value);
      largest_run_ = std::max(largest_run_, value);
    }
    if (!is_own || run.kind < request_.kind) return;
    Point& point = points_[value];
    const std::optional<Estimate> own =
        run.engine ? evidence_.estimate(at(value), &run) : std::nullopt;
    if (own) point.prediction = own->prediction;
    point.passes = request_.standard == Standard::kFits ? own && has_room(own->prediction)
                   : run.verified                       ? run.verified->fits
                                                        : own && !own->prediction.oom;
  }

  [[nodiscard]] bool is_ceiling(std::int64_t failed) const {
    return failed % std::gcd(common_, limit_.start) == 0;
  }

  [[nodiscard]] std::int64_t least_failing() const {
    std::int64_t least = limit_.ceiling + 1;
    if (const auto above = points_.upper_bound(limit_.value); above != points_.end()) {
      least = std::min(least, above->first);
    }
    for (const auto& [value, run] : failures_) {
      if (value > limit_.value && is_ceiling(value)) least = std::min(least, value);
    }
    return least;
  }

  // The smallest that no failure rules out, and that is worth a run. Powers of two are likeliest.
  [[nodiscard]] std::int64_t unit_near(std::int64_t value) const {
    constexpr size_t kMostTried = 6;
    const std::int64_t whole = std::gcd(common_, limit_.start);
    std::vector<std::int64_t> odd;
    for (const auto& [failed, run] : failures_) {
      if (!is_ceiling(failed)) odd.push_back(failed);
    }
    const auto slight = static_cast<std::uint64_t>(scaled(value, request_.tolerance));
    const auto fine = static_cast<std::int64_t>(std::bit_floor(std::max<std::uint64_t>(slight, 1)));
    const auto may_do = [&](std::int64_t unit) {
      return whole % unit == 0 &&
             std::ranges::none_of(odd, [&](std::int64_t failed) { return failed % unit == 0; });
    };
    if (odd.size() > kMostTried) return whole;
    for (std::int64_t unit = std::gcd(whole, fine); unit < whole; unit *= 2) {
      if (may_do(unit)) return unit;
    }
    for (std::int64_t unit = std::gcd(whole, fine); unit < whole; ++unit) {
      if (may_do(unit)) return unit;
    }
    return whole;
  }

  [[nodiscard]] Bytes spare(const Prediction& prediction) const {
    return request_.standard == Standard::kFits ? spare_of(prediction)
                                                : prediction.margin.value_or(Bytes());
  }

  // Of the traces on this card, the one to go on from.
  [[nodiscard]] const std::pair<const std::int64_t, Point>* nearest_point() const {
    const auto found = std::find_if(points_.lower_bound(limit_.value), points_.end(),
                                    [](const auto& one) { return one.second.prediction; });
    return found == points_.end() ? nullptr : &*found;
  }

  // Below `high`. Nothing if no source can scale this size.
  [[nodiscard]] std::optional<std::int64_t> replayed(std::int64_t high) const {
    const auto* known = nearest_point();
    const std::int64_t from = known != nullptr ? known->first : limit_.start;
    const Job near = at(from + 1);
    for (const Source& source : evidence_.sources_of(near)) {
      try {
        const std::shared_ptr<Predictor> predictor = evidence_.predictor_of(source, near);
        Scenario scenario = evidence_.scenario_of(source, near);
        const auto largest = [&](std::int64_t start, Bytes held_back) {
          Scenario tighter = scenario;
          tighter.taken += held_back;
          return predictor->largest(tighter, request_.name, Standard::kRuns, start, high - 1);
        };
        const std::int64_t value = known != nullptr ? from : largest(from, Bytes());
        if (value == 0) return 0;
        const Prediction there = predictor->predict(with_size(scenario, request_.name, value));
        const Prediction& truth = known != nullptr ? *known->second.prediction : there;
        return largest(value, there.margin.value_or(Bytes()) - spare(truth));
      } catch (const InputError&) {  // another may have its laws
      }
    }
    return std::nullopt;
  }

  [[nodiscard]] std::int64_t blind(std::int64_t low, std::int64_t least, std::int64_t high) const {
    constexpr double kFirstRetreat = 0.02;
    if (high > limit_.ceiling) return low == 0 ? limit_.start : low * 4;
    if (failures_.contains(high)) {
      const bool is_round = std::has_single_bit(static_cast<std::uint64_t>(low));
      if (is_round && high <= 2 * low) return least + unit_near(least) - 1;
      const std::int64_t known = largest_run_ < high ? std::max(largest_run_, low) : low;
      return known > low ? known : low == 0 ? limit_.start : round_between(low, high);
    }
    if (low > 0)
      return scaled(low, std::sqrt(static_cast<double>(high) / static_cast<double>(low)));
    const auto refuted = static_cast<double>(points_.size());
    return scaled(high, std::max(1 - kFirstRetreat * std::pow(4, refuted - 1), 0.5));
  }

  // Whether a smaller value had the same peak, and passes the test too.
  template <typename Test>
  [[nodiscard]] bool has_level_peak(std::int64_t below, Test test) const {
    return std::ranges::any_of(points_, [&](const auto& one) {
      const std::optional<Prediction>& earlier = one.second.prediction;
      return one.first < below && one.second.passes && earlier && limit_.prediction &&
             limit_.prediction->peaks.allocated <= earlier->peaks.allocated.times(kSame) &&
             test(*earlier);
    });
  }

  // As when no sample is that long: a step's work is the same too.
  [[nodiscard]] bool has_stopped_growing() const {
    const auto work = [](const Prediction& one) {
      return one.time ? one.time->compute + one.time->memory : 0;
    };
    return has_level_peak(limit_.value / 2, [&](const Prediction& earlier) {
      return work(*limit_.prediction) <= work(earlier) * kSame;
    });
  }

  const Evidence& evidence_;
  Limit& limit_;
  const LimitRequest& request_;
  size_t seen_ = 0;  // runs
  std::map<std::int64_t, Point> points_;
  std::map<std::int64_t, const Run*> failures_;
  std::vector<Machine> working_;
  std::int64_t common_ = 0, largest_run_ = 0;  // divisor, and value, of those that ran on any card
};

}  // namespace

void find_limits(Evidence& evidence, std::span<Limit> limits, const LimitRequest& request) {
  std::vector<Bracket> brackets;
  for (Limit& limit : limits) brackets.emplace_back(evidence, limit, request);
  const auto update = [&] {
    for_each_in_parallel(brackets.size(), [&](size_t i) { brackets[i].update(); });
  };
  for (update(); !has_passed(request.deadline); update()) {
    std::vector<std::optional<std::int64_t>> values(brackets.size());
    for_each_in_parallel(brackets.size(), [&](size_t i) { values[i] = brackets[i].next(); });
    std::vector<Job> jobs;
    bool seeks_ceiling = false;
    for (size_t i = 0; i < brackets.size(); ++i) {
      if (!values[i] || (brackets[i].seeks_ceiling() && std::exchange(seeks_ceiling, true)))
        continue;
      jobs.push_back(limits[i].job.at_size(request.name, *values[i]));
    }
    const size_t before = evidence.runs().size();
    try {
      evidence.run(jobs, request.kind);
    } catch (const RerunInterrupted&) {
      update();
      throw;
    }
    if (evidence.runs().size() == before) return;
  }
}

}  // namespace vramcast
