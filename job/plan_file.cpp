#include "job/plan_file.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <set>

#include "base/file.h"
#include "base/input_error.h"
#include "base/json.h"
#include "base/output_file.h"
#include "base/text.h"
#include "base/typed_file.h"

namespace vramcast {
namespace {

constexpr Bytes kLargestPlan = mebibytes(1);
constexpr std::array kTreatments = {"recompute", "selective", "offload"};

constexpr std::string_view kText = "text", kWhole = "a whole number", kTexts = "a list of texts",
                           kList = "a list", kObject = "an object";

bool is_of_kind(const Json& value, std::string_view kind) {
  if (kind == kText) return value.is_string();
  if (kind == kWhole) return value.is_number_integer();
  if (kind == kObject) return value.is_object();
  return value.is_array() && (kind == kList || std::ranges::all_of(value, &Json::is_string));
}

void require_keys(const Json& object, const std::map<std::string, std::string_view>& kinds,
                  const std::string& path) {
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    const auto kind = kinds.find(key);
    if (kind == kinds.end()) {
      std::vector<std::string> known;
      known.reserve(kinds.size());
      for (const auto& one : kinds) known.push_back(one.first);
      throw InputError("{} has the unknown key '{}'; that part of a plan has only {}", path, key,
                       joined(known, ", "));
    }
    if (!is_of_kind(value, kind->second))
      throw InputError("{} is not a plan: {} must be {}", path, key, kind->second);
  }
}

PlanMember parse_member(std::string text) {
  PlanMember member;
  if (const size_t open = text.rfind(" ("); open != std::string::npos && text.ends_with(')')) {
    member.class_name = text.substr(open + 2, text.size() - open - 3);
    text.resize(open);
  }
  if (const size_t mark = text.rfind('#'); mark != std::string::npos) {
    const char* end = text.data() + text.size();
    int call = 0;
    if (std::from_chars(text.data() + mark + 1, end, call).ptr == end && call > 0) {
      member.call = call;
      text.resize(mark);
    }
  }
  member.path = std::move(text);
  return member;
}

PlanRun parse_run(const Json& run, const std::string& path) {
  require_keys(run, {{"do", kText}, {"modules", kTexts}}, path);
  const auto name = run.at("do").get<std::string>();
  const auto* const treatment = std::ranges::find(kTreatments, name);
  if (treatment == kTreatments.end()) {
    throw InputError("{}: a run can do recompute, selective or offload, not '{}'", path, name);
  }
  PlanRun parsed = {static_cast<Treatment>(treatment - kTreatments.begin())};
  for (const auto& text : run.at("modules").get<std::vector<std::string>>())
    parsed.members.push_back(parse_member(text));
  if (parsed.members.empty()) throw InputError("{} is not a plan: a run has no modules", path);
  return parsed;
}

void require_distinct(const Plan& plan, const std::string& path) {
  std::set<std::pair<std::string, int>> seen;
  for (const PlanRun& run : plan.runs) {
    for (const PlanMember& member : run.members) {
      if (member.path.empty()) throw InputError("{} has a module with no path", path);
      if (!seen.emplace(member.path, member.call).second) {
        throw InputError("{} names {} twice", path, member_text(member));
      }
    }
  }
}

PlanFile plan_in(const Json& json, const std::string& path) {
  if (const Json schema = json.value("schema", Json(1)); schema.is_number() && schema > 1) {
    throw InputError("{} is a plan of a newer vramcast; upgrade this one", path);
  }
  require_keys(json,
               {{"schema", kWhole},
                {"about", kText},
                {"needs", kTexts},
                {"model", kObject},
                {"runs", kList},
                {"checkpoint", kTexts}},
               path);
  if (json.contains("checkpoint") && json.contains("runs"))
    throw InputError("{} is not a plan: it has both runs and checkpoint", path);
  PlanFile file = {.about = json.value("about", ""),
                   .needs = json.value("needs", std::vector<std::string>())};
  if (!json.contains("runs")) {
    json.at("checkpoint").get_to(file.patterns);
    return file;
  }
  const Json& model = json.at("model");
  require_keys(model,
               {{"class", kText}, {"modules", kWhole}, {"parameters", kWhole}, {"copies", kWhole}},
               path);
  model.at("class").get_to(file.plan.model);
  if (file.plan.model.empty())
    throw InputError("{} is not a plan: the model's class is empty", path);
  file.plan.copies = model.value("copies", std::int64_t{1});
  if (model.contains("modules")) file.plan.modules = model.at("modules").get<std::int64_t>();
  if (model.contains("parameters"))
    file.plan.parameters = model.at("parameters").get<std::int64_t>();
  for (const Json& run : json.at("runs").get_ref<const Json::array_t&>())
    file.plan.runs.push_back(parse_run(run, path));
  require_distinct(file.plan, path);
  return file;
}

bool is_plan_file(const std::filesystem::path& path) {
  try {
    read_plan(path);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

constexpr OutputKind kPlanOutput = {"plan", is_plan_file, "--plan"};

}  // namespace

PlanFile read_plan(const std::filesystem::path& path) {
  return parse_plan(read_typed_file(path, kLargestPlan), path);
}

PlanFile parse_plan(std::string_view text, const std::string& name) {
  // The parser copies and frees by recursion.
  const auto shallow = [&](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    constexpr int kDeepest = 8;
    if (depth > kDeepest) throw InputError("{} is not a plan: it is nested too deeply", name);
    return true;
  };
  try {
    return plan_in(Json::parse(text, shallow), name);
  } catch (const Json::exception& flaw) {
    const std::string_view cause = flaw.what();
    throw InputError("{} is not a plan: {}; `vramcast advise --plan` writes one", name,
                     cause.substr(cause.find(' ') + 1));
  }
}

// A run to a line.
std::string plan_text(const PlanFile& file) {
  const Plan& plan = file.plan;
  Json model = {{"class", plan.model}};
  if (plan.modules) model["modules"] = *plan.modules;
  if (plan.parameters) model["parameters"] = *plan.parameters;
  if (plan.copies > 1) model["copies"] = plan.copies;
  std::string text = "{\n  \"schema\": 1,\n";
  if (!file.about.empty()) text += fmt::format("  \"about\": {},\n", quoted_json(file.about));
  if (!file.needs.empty()) text += fmt::format("  \"needs\": {},\n", quoted_json(file.needs));
  std::vector<std::string> runs;
  for (const PlanRun& run : plan.runs) {
    std::vector<std::string> members;
    for (const PlanMember& member : run.members)
      members.push_back(quoted_json(member_text(member)));
    runs.push_back(fmt::format("\n    {{\"do\": \"{}\", \"modules\": [{}]}}",
                               treatment_name(run.treatment), joined(members, ", ")));
  }
  return text + fmt::format("  \"model\": {},\n  \"runs\": [{}\n  ]\n}}\n", quoted_json(model),
                            joined(runs, ","));
}

std::optional<std::filesystem::path> write_plan(const std::filesystem::path& path,
                                                const PlanFile& file) {
  OutputFile output(path, kPlanOutput);
  write_atomically(output.partial(), plan_text(file));
  return output.finish();
}

void check_plan_output(const std::filesystem::path& path) { checked_output(path, kPlanOutput); }

std::string member_text(const PlanMember& member) {
  const bool is_numbered = member.call > 1 || member.path.find('#') != std::string::npos;
  return member.path + (is_numbered ? fmt::format("#{}", member.call) : "") +
         (member.class_name.empty() ? "" : fmt::format(" ({})", member.class_name));
}

const char* treatment_name(Treatment treatment) {
  return kTreatments.at(static_cast<size_t>(treatment));
}

}  // namespace vramcast
