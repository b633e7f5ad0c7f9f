#pragma once

// A pasted message may be wrapped anywhere, even inside a number, and each of its lines may start
// with a logger's prefix. So phrases are compared with all blanks left out, and a prefix is known
// only by how many fields it has: whichever count makes the message read best.

#include <optional>
#include <string>
#include <string_view>

namespace vramcast::diagnosis {

// A field ends at a blank or after one of `]`, `)` and `:`, so "[rank0]: 12:30" has four.
inline constexpr int kMostPrefixFields = 32;

// Lower-case ASCII in lines, without colour codes, quotation marks, Markdown or box drawing. The
// functions below take such text.
std::string cleaned(std::string_view pasted);

// Where `phrase`, which has no blanks, ends if it starts at `at`.
std::optional<size_t> phrase_end(std::string_view text, size_t at, std::string_view phrase);

bool has_phrase(std::string_view text, std::string_view phrase);

// Up to `most` characters without blanks, progress bars, or the prefix of any line but the first.
std::string unwrapped(std::string_view text, int prefix_fields, size_t most);

// How many leading fields look alike in the line that holds `at` and in the next one.
int fields_alike(std::string_view text, size_t at);

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return c >= 'a' && c <= 'z'; }

}  // namespace vramcast::diagnosis
