#include "job/recipe.h"

#include <gtest/gtest.h>

#include "tests/unit/refusal.h"

namespace vramcast {
namespace {

pb::Recipe command(const std::vector<std::string>& words) {
  pb::Recipe recipe;
  for (const std::string& word : words) recipe.add_command(word);
  return recipe;
}

pb::Recipe workload(const std::string& name) {
  pb::Recipe recipe;
  recipe.set_workload(name);
  recipe.set_steps(kWorkloadSteps);
  return recipe;
}

TEST(Recipe, ReplacesEveryPlaceholder) {
  const std::vector<std::string> expected = {"run", "-b", "12", "--tag=12x12", "{other}"};
  EXPECT_EQ(command_for(command({"run", "-b", "{bs}", "--tag={bs}x{bs}", "{other}"}), 12),
            expected);
}

TEST(Recipe, NamesTracesForWhatTheyAreOf) {
  EXPECT_EQ(default_trace_name(workload("yolov3"), 16), "yolov3-bs16.vtrace");
  EXPECT_EQ(default_trace_name(workload("hf:org/model.v2"), 1), "model.v2-bs1.vtrace");
  EXPECT_EQ(default_trace_name(workload("hf:/a/tiny/config.json"), 1), "tiny-bs1.vtrace");
  EXPECT_EQ(default_trace_name(command({"python", "-u", "../a b.py"}), 0), "a-b.vtrace");
  EXPECT_EQ(default_trace_name(command({"python", "-m", "my.train"}), 8), "my.train-bs8.vtrace");
}

TEST(Recipe, ATraceCannotSlipInOtherFlags) {
  pb::Recipe recipe = workload("yolov3");
  (*recipe.mutable_workload_options())["help"] = "1";
  EXPECT_PRED2(mentions, refusal([&] { check_recipe(recipe); }), "no flag --help");
}

}  // namespace
}  // namespace vramcast
