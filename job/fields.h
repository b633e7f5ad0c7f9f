#pragma once

// What the rows of job/options.cpp are made of: a codec for each kind of value, and the fields that
// tie one to a member of Job.

#include <algorithm>
#include <type_traits>

#include "base/input_error.h"
#include "base/text.h"
#include "job/options.h"
#include "job/values.h"

namespace vramcast::fields {

using Text = std::string_view;
using Name = const std::string&;  // of the flag

template <typename Value>
struct Codec {
  std::string help_type, python_type;
  std::function<Value(Text, Name)> parse;
  std::function<std::string(const Value&)> show;
};

inline Codec<std::int64_t> count(const char* help_type, std::int64_t limit) {
  return {help_type, "int", [=](Text text, Name flag) { return parse_count(text, flag, limit); },
          [](std::int64_t number) { return std::to_string(number); }};
}

inline Codec<Bytes> size(Bytes (*parse)(Text, Text)) {
  return {"SIZE", "Size", parse, [](Bytes bytes) { return fmt::format("{}B", bytes.count()); }};
}

// Kept as they were typed.
inline Codec<std::string> words(const char* help_type,
                                const std::function<void(Text, Name)>& check) {
  return {help_type, "str",
          [check](Text text, Name flag) {
            check(text, flag);
            return std::string(text);
          },
          std::identity()};
}

template <typename Value>
Codec<Value> one_of(const std::vector<std::pair<std::string, Value>>& choices) {
  using Choice = std::pair<std::string, Value>;
  std::vector<std::string> names(choices.size());
  std::ranges::transform(choices, names.begin(), &Choice::first);
  return {joined(names, "|"), fmt::format("Literal[\"{}\"]", joined(names, "\", \"")),
          [=](Text text, Name flag) {
            const auto found =
                std::ranges::find(choices, lower_case(trimmed(text)), &Choice::first);
            if (found != choices.end()) return found->second;
            throw InputError("{} must be {}, not '{}'", flag, alternatives(names), text);
          },
          [=](Value value) { return std::ranges::find(choices, value, &Choice::second)->first; }};
}

template <typename Part>
constexpr auto place_of() {
  if constexpr (std::is_base_of_v<Part, Recipe>) return std::pair(JobPart::kRecipe, &Job::recipe);
  if constexpr (std::is_base_of_v<Part, Sizes>) return std::pair(JobPart::kSizes, &Job::sizes);
  if constexpr (std::is_base_of_v<Part, Changes>)
    return std::pair(JobPart::kChanges, &Job::changes);
  if constexpr (std::is_base_of_v<Part, Machine>)
    return std::pair(JobPart::kMachine, &Job::machine);
}

// The member is the codec's value, or an optional one. It is unset while it has its default.
template <typename Part, typename Member, typename Value>
JobField value(Member Part::*member, const Codec<Value>& codec) {
  constexpr auto kPlace = place_of<Part>();
  return {kPlace.first,
          JobField::Form::kValue,
          codec.help_type,
          codec.python_type,
          [member, part = kPlace.second, parse = codec.parse](Job& job, Text text, Name flag) {
            job.*part.*member = parse(text, flag);
          },
          [member, part = kPlace.second, show = codec.show](const Job& job) {
            static const Part kUnset;
            const Member& held = job.*part.*member;
            return held == kUnset.*member ? std::nullopt
                                          : std::optional(show(std::optional<Value>(held).value()));
          }};
}

template <typename Part>
JobField on_or_off(bool Part::*member) {
  JobField field = value(member, one_of<bool>({{"true", true}, {"false", false}}));
  field.form = JobField::Form::kSwitch;
  field.python_type = "bool";
  return field;
}

inline JobField patterns(std::vector<std::string> Changes::*member, const char* help_type,
                         const char* python_type) {
  return {JobPart::kChanges,
          JobField::Form::kList,
          help_type,
          python_type,
          [member](Job& job, Text text, Name flag) {
            add_patterns(list_items({std::string(text)}), flag, job.changes.*member);
          },
          [member](const Job& job) {
            const std::vector<std::string>& all = job.changes.*member;
            return all.empty() ? std::nullopt : std::optional(joined(all, ","));
          }};
}

}  // namespace vramcast::fields
