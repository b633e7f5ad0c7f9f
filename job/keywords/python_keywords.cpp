// Prints tracer/python/vramcast/keywords.py. `make format` writes that, and `make lint` checks it.

#include <fmt/core.h>

#include <algorithm>
#include <string>

#include "job/options.h"

namespace vramcast {
namespace {

std::string keyword_of(const JobOption& option) {
  std::string keyword(option.name);
  std::ranges::replace(keyword, '-', '_');
  return keyword;
}

void print_class(const char* name, const char* command, Places place) {
  fmt::print("\n\nclass {}(TypedDict, total=False):\n    \"\"\"The options of {}.\"\"\"\n\n", name,
             command);
  for (const JobOption& option : job_options()) {
    if (!option.is_in(place)) continue;
    const std::string& type = option.field.python_type;
    const bool is_list = place == kInSearch && option.swept != nullptr;
    fmt::print("    {}: {}{}\n", keyword_of(option),
               is_list ? fmt::format("{0} | Sequence[{0}]", type) : type,
               option.when_alone.empty() ? "" : " | bool");
  }
}

void print_module() {
  fmt::print("{}",
             R"("""A job's options as keywords. `make format` writes this from job/options.cpp."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import Literal, TypedDict

Size = int | str  # bytes, or a number with a unit
File = str | os.PathLike[str]
)");
  print_class("RunOptions", "`trace run`", kInRun);
  print_class("QuestionOptions", "`simulate` and `advise`", kInQuestion);
  print_class("SearchOptions", "`search`", kInSearch);
  fmt::print("\n\nSIZES = (\n");
  for (const JobOption& option : job_options()) {
    if (option.field.python_type == "Size") fmt::print("    \"{}\",\n", keyword_of(option));
  }
  fmt::print(")\n");
}

}  // namespace
}  // namespace vramcast

int main() { vramcast::print_module(); }
