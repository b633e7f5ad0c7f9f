#pragma once

// From flags as typed to values. Each throws InputError, naming the flag.

#include <filesystem>

#include "base/bytes.h"
#include "cli/commands.h"

namespace vramcast::cli {

// A whole number from 1 to `limit`.
std::int64_t parse_count(std::string_view text, std::string_view flag, std::int64_t limit);

Bytes parse_capacity(std::string_view text, std::string_view flag = "--memory");
Bytes parse_taken(const Flag& text);

// In bytes a second, from "25GB/s" or "100Gbit/s".
double parse_link(std::string_view text);

// The items of every use of a flag, split at commas.
std::vector<std::string> list_items(const std::vector<std::string>& uses);

// The same, for numbers or sizes. It refuses a comma that looks like a thousands separator.
std::vector<std::string> number_items(const std::vector<std::string>& uses, std::string_view flag);

std::uint32_t parse_seed(std::string_view text);

// "run" for logs/run.pt.trace.json.gz.
std::string bare_name(const std::filesystem::path& recording);

// The named trace, or else the newest in the current folder.
std::filesystem::path find_trace(const Flag& named);

}  // namespace vramcast::cli
