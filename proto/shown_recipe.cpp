#include "proto/shown_recipe.h"

#include <fmt/core.h>

#include <map>

#include "base/text.h"
#include "proto/trace_summary.h"

namespace vramcast {

Secrets secrets_of(const pb::Recipe& recipe) {
  std::vector<std::string> words(recipe.command().begin(), recipe.command().end());
  if (!recipe.workload().empty()) words = {recipe.workload()};
  return Secrets(words);
}

std::string recipe_line(const pb::Recipe& recipe) {
  std::vector<std::string> words = secrets_of(recipe).shown_command();
  const std::map<std::string, std::string> options(recipe.workload_options().begin(),
                                                   recipe.workload_options().end());
  std::vector<std::string> flags;
  for (const auto& [flag, value] : options) {
    flags.push_back("--" + flag);
    if (value != "true") flags.push_back(flag == "plan" ? "PLAN" : value);
  }
  if (recipe.world() > 0) flags.insert(flags.end(), {"--world", std::to_string(recipe.world())});
  if (recipe.devices() > 0)
    flags.insert(flags.end(), {"--devices", std::to_string(recipe.devices())});
  if (recipe.nodes() > 0) flags.insert(flags.end(), {"--nodes", std::to_string(recipe.nodes())});
  if (recipe.has_rank()) flags.insert(flags.end(), {"--rank", std::to_string(recipe.rank())});
  if (recipe.compute()) flags.emplace_back("--compute");
  if (recipe.has_seed()) flags.insert(flags.end(), {"--seed", std::to_string(recipe.seed())});
  if (recipe.workload().empty() && !flags.empty()) flags.emplace_back("--");
  words.insert(recipe.workload().empty() ? words.begin() : words.end(), flags.begin(), flags.end());
  return shell_line(words);
}

std::string what_was_traced(const pb::Provenance& provenance) {
  if (provenance.source() != pb::Provenance::TRACED) {
    const std::string& card = gpu_label(provenance.device());
    return fmt::format("the {} {}{}", source_name(provenance), provenance.imported_from(),
                       card.empty() ? "" : ", made on a " + card);
  }
  const std::string batch =
      provenance.batch() > 0 ? fmt::format(" at batch {}", provenance.batch()) : "";
  const std::string rank =
      provenance.world() > 1 ? fmt::format(", in a job of {} ranks", provenance.world()) : "";
  const pb::Recipe& recipe = provenance.recipe();
  std::string program = recipe_line(recipe);
  if (recipe.workload().empty() && recipe.command_size() == 0) {
    program += program.empty() ? "an unnamed command" : " an unnamed command";
  }
  return fmt::format("{}{} on a {} {}{}", program, batch,
                     provenance.device().is_virtual() ? "virtual" : "real",
                     gpu_label(provenance.device()), rank);
}

void hide_quoted_secrets(pb::Trace& trace) {
  const Secrets secrets = secrets_of(trace.provenance().recipe());
  if (!trace.outcome().error().empty()) {
    trace.mutable_outcome()->set_error(secrets.hidden_in(trace.outcome().error()));
  }
  if (!trace.ranks().gap().empty()) {
    trace.mutable_ranks()->set_gap(secrets.hidden_in(trace.ranks().gap()));
  }
  // The replay acts on these, so nothing in them is changed on a guess.
  const auto hide = [&](std::string& text) {
    if (secrets.are_quoted_in(text)) text = secrets.hidden_in(text);
  };
  for (std::string& text : *trace.mutable_strings()) hide(text);
  for (pb::Operator& op : *trace.mutable_operators()) hide(*op.mutable_name());
  for (auto& [name, value] : *trace.mutable_provenance()->mutable_settings()) hide(value);
}

}  // namespace vramcast
