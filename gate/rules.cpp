#include "gate/rules.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/text.h"

namespace vramcast::gate {
namespace {

std::string margin_text(Bytes margin) {
  return margin < Bytes() ? to_string(-margin) + " short" : to_string(margin) + " to spare";
}

std::string doubt_of(const Prediction& prediction) {
  const auto unbounded =
      std::ranges::find_if(prediction.doubts, [](const Doubt& one) { return !one.has_bound(); });
  if (unbounded == prediction.doubts.end() || prediction.oom) {
    return "which is within the prediction's error";
  }
  return "but the error has no bound: " + unbounded->sentence();
}

}  // namespace

Lines run_reasons(const Prediction& prediction, const Limits& limits) {
  Lines reasons;
  for (const Doubt& one : prediction.doubts) {
    // By its name alone, since a glob such as "*" is meant for guessed values.
    const bool is_accepted = std::ranges::count(limits.allowed_guesses, one.name()) > 0;
    if (one.id == DoubtId::kNoStep || (one.id == DoubtId::kBatchUnseen && !is_accepted)) {
      reasons.push_back(fmt::format("{}: {}", one.name(), one.sentence()));
    }
  }
  return reasons;
}

std::optional<std::string> fit_reason(const Prediction& prediction, const Limits& limits) {
  const Bytes margin = prediction.margin.value_or(Bytes());
  if (prediction.verdict == Verdict::kOom) {
    return fmt::format("oom: it runs out of memory, {}", margin_text(margin));
  }
  if (prediction.verdict == Verdict::kClose) {
    return fmt::format("close: it {} {}, {}", margin < Bytes() ? "is" : "has", margin_text(margin),
                       doubt_of(prediction));
  }
  const Bytes wanted = limits.margin.of(prediction.scenario.capacity);
  if (margin >= wanted) return std::nullopt;
  return fmt::format("margin: it has {}, and must have {}", margin_text(margin), to_string(wanted));
}

// Both peaks count. A graph's pool moves only the device's, and on a full card, flushes hold that
// down while the allocated one grows.
std::optional<std::string> memory_reason(const Prediction& prediction, const Figures& before,
                                         const Limits& limits) {
  if (!limits.memory_growth) return std::nullopt;
  for (const auto& [name, then, now] :
       {std::tuple("device", before.device, prediction.on_device(prediction.peaks)),
        std::tuple("allocated", before.allocated, prediction.peaks.allocated)}) {
    const Bytes allowed = limits.memory_growth->of(then);
    if (now - then <= allowed) continue;
    return fmt::format("memory-growth: the {} peak grew from {} to {} ({}), and may grow by {}",
                       name, to_string(then), to_string(now),
                       percent_change(then.count(), now.count()), to_string(allowed));
  }
  return std::nullopt;
}

std::optional<std::string> time_reason(const Figures& now, const Figures& before,
                                       const Limits& limits) {
  const std::int64_t then = before.step_microseconds;
  if (!limits.time_growth || then == 0) return std::nullopt;
  if (now.step_microseconds == 0) {
    return fmt::format("time-growth: a step took {}, and can no longer be timed",
                       microseconds_text(then));
  }
  const auto growth = static_cast<double>(now.step_microseconds - then);
  if (growth <= static_cast<double>(then) * *limits.time_growth) return std::nullopt;
  return fmt::format("time-growth: a step grew from {} to {} ({}), and may grow by {:g}%",
                     microseconds_text(then), microseconds_text(now.step_microseconds),
                     percent_change(then, now.step_microseconds), *limits.time_growth * 100);
}

Lines guess_reasons(const Prediction& prediction, const TraceSummary& summary,
                    const Limits& limits) {
  Lines reasons;
  if (!limits.strict) return reasons;
  const auto is_allowed = [&](const std::string& name) {
    return std::ranges::any_of(limits.allowed_guesses, [&](const std::string& glob) {
      return ::fnmatch(glob.c_str(), name.c_str(), 0) == 0;
    });
  };
  for (const GuessSite& guess : summary.guesses) {
    if (is_allowed(guess.source)) continue;
    reasons.push_back("guess: a value was guessed at " + describe_guess(guess));
  }
  for (const Doubt& one : prediction.doubts) {
    if (one.kind().trait != DoubtKind::kGuess || is_allowed(one.name())) continue;
    reasons.push_back(fmt::format("guess: {} ({})", one.sentence(), one.name()));
  }
  return reasons;
}

std::string percent_change(std::int64_t before, std::int64_t now) {
  if (before == 0) return "-";
  return fmt::format("{:+.1f}%",
                     100 * static_cast<double>(now - before) / static_cast<double>(before));
}

std::string microseconds_text(std::int64_t microseconds) {
  return duration_text(static_cast<double>(microseconds) / 1e6);
}

}  // namespace vramcast::gate
