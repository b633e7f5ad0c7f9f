#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace vramcast {

std::string_view trimmed(std::string_view text);
std::string lower_case(std::string_view text);
std::vector<std::string> split(std::string_view text, char separator);

std::string joined(std::span<const std::string> parts, std::string_view separator);

// "a, b or c". There must be two or more.
std::string alternatives(std::span<const std::string> names);

// To about three figures: "370", "1.25".
std::string three_figures(double number);

// "370 ms", "1.25 s".
std::string duration_text(double seconds);

// "out-of-memory" for OUT_OF_MEMORY.
std::string hyphenated(std::string_view constant);

// "1 step", "3 steps".
std::string counted(std::int64_t count, std::string_view noun);

// The length of the UTF-8 character that starts the text, or 0 if none does.
size_t utf8_length(std::string_view text);

// Escapes whatever a terminal would act on, so that text from a trace stays text.
std::string printable(std::string_view text);

// The words as one line that a POSIX shell would split into the same words.
std::string shell_line(std::span<const std::string> words);

// How many insertions, deletions and substitutions turn one text into the other.
size_t edit_distance(std::string_view from, std::string_view to);

}  // namespace vramcast
