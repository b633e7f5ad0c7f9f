#include "cli/explained.h"
#include "cli/memory_sketch.h"
#include "cli/question.h"
#include "cli/terminal.h"

namespace vramcast::cli {

Explained::Explained(const Analysis& of)
    : analysis(of), explanation(explain_peak(of)), findings(find_faults(of)) {
  if (explanation.batch_cost && of.scenario.knows_capacity()) {
    limits = of.predictor->limits(of.scenario);
  }
}

ExitCode explain(const QuestionFlags& flags) {
  Question question(flags);
  const Analysis analysis(question.engine, question.only_job("explain"));
  const Explained explained(analysis);
  if (flags.json) {
    Json answer = {{"trace", question.path.string()}};
    answer.update(to_json(explained));
    print_json(answer);
  } else {
    print_line(question.title());
    print_line();
    print_explained(explained);
    print_memory_sketch(analysis.simulator, analysis.prediction);
  }
  return kAnswered;
}

}  // namespace vramcast::cli
