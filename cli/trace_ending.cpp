#include "cli/trace_ending.h"

#include <fmt/core.h>

#include <algorithm>

#include "analyzer/advice/advice.h"
#include "base/input_error.h"
#include "base/text.h"
#include "cli/advised.h"
#include "cli/source_text.h"
#include "cli/terminal.h"
#include "cli/trace_view.h"

namespace vramcast::cli {
namespace {

constexpr double kSecondsForAdvice = 4;
constexpr size_t kOptionsShown = 3;

bool guesses_matter(const Prediction& prediction) {
  const auto doubt = std::ranges::find(prediction.doubts, DoubtId::kGuesses, &Doubt::id);
  if (doubt == prediction.doubts.end()) return false;
  return doubt->is_warning || !doubt->has_bound() || prediction.verdict == Verdict::kClose;
}

void say_guesses(const TraceSummary& summary) {
  constexpr std::int64_t kMostShown = 8;
  std::int64_t shaping = 0;
  for (const GuessSite& guess : summary.guesses) {
    if (guess.decides_shape && ++shaping <= kMostShown) {
      say("guessed a value at " + describe_guess(guess));
    }
  }
  if (shaping > kMostShown) {
    say(fmt::format("and at {} more, which `trace info` lists", shaping - kMostShown));
  }
}

void print_place(const pb::Trace& trace, const OutOfMemory& oom) {
  const std::string within = oom.site.module.empty() ? "" : ", in " + oom.site.module;
  print_paragraph(
      fmt::format("It runs out in step {}, {} phase{}{}{}", oom.site.step, oom.site.phase, within,
                  oom.site.source.empty() ? "" : ", at ", oom.site.source),
      "  ");
  if (const std::string text = source_text(trace, oom.site.source); !text.empty())
    print_line("    | " + text);
}

void print_options(const Advice& advice, const std::string& trace) {
  size_t number = 0;
  for (const Option& option : advice.options) {
    if (!option.fits() || number == kOptionsShown) break;
    if (number++ == 0) print_line("These fit:");
    print_paragraph(fmt::format("{}. {}", number, option.changes_text()), "  ");
    for (const Remedy& remedy : option.remedies) {
      std::string edit = remedy.edit;
      if (const size_t flag = edit.find("`--plan"); remedy.is_plan() && flag != std::string::npos)
        edit.insert(flag + 1, fmt::format("vramcast advise {} ", trace));
      print_paragraph(edit, "     ");
      if (!remedy.effect.empty())
        print_paragraph("It changes the results: " + remedy.effect + ".", "     ");
    }
  }
  if (number == 0 && advice.timed_out) print_line("No remedy was found in the first few seconds.");
  if (!advice.keeps_batch_and_card() && !advice.obstacle.empty()) print_paragraph(advice.obstacle);
}

}  // namespace

void say_verdict(const std::filesystem::path& path, LoadedTrace trace) try {
  Engine engine(std::move(trace));
  const Prediction prediction = engine.predict({});
  if (guesses_matter(prediction)) say_guesses(engine.summary());
  const OnStandardError aside;
  print_line();
  print_verdict(prediction);
  if (!prediction.oom) return;
  print_place(engine.trace(), *prediction.oom);
  if (!ran_to_its_end(engine.trace().outcome())) {
    return print_line("Without --enforce, the whole job is traced, and advice can be given.");
  }
  const Advice advice = advise_on(engine, {}, {.deadline = deadline_in(kSecondsForAdvice)});
  const std::string word = shell_line(std::array{path.string()});
  print_options(advice, word);
  print_paragraph(
      fmt::format("`vramcast explain {0}` says what fills the card, and `vramcast advise {0}{1}` "
                  "has every remedy.",
                  word, advice.untried.empty() ? "" : " --retrace"));
} catch (const InputError& error) {  // the trace is written, so this is no failure of the command
  say(fmt::format("there is no verdict: {}", error.what()));
}

}  // namespace vramcast::cli
