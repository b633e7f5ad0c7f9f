#pragma once

// All text reaches the user through these, which escape control characters. So nothing in a trace
// or a file name can act on the terminal. A source line in the current folder is named from there.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace vramcast::cli {

void print_line(std::string_view line = {});

// Columns are aligned; those marked 'r' in `alignment`, to the right.
std::vector<std::string> table_lines(const std::vector<std::vector<std::string>>& rows,
                                     std::string_view alignment, std::string_view indent = {});
void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment,
                 std::string_view indent = {});

// Broken at spaces to the terminal's width; in a pipe, it stays one line.
void print_paragraph(std::string_view text, std::string_view indent = {});

// Of where those write, in columns; nothing if it is not a terminal.
std::optional<size_t> terminal_width();

// While it lasts, the functions above write there.
struct OnStandardError {
  OnStandardError();
  OnStandardError(const OnStandardError&) = delete;
  OnStandardError& operator=(const OnStandardError&) = delete;
  ~OnStandardError();
};

// A message on standard error.
void say(std::string_view message);

// A line on standard error that the next one replaces, shown only on a terminal.
class Progress {
 public:
  Progress() = default;
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() { clear(); }

  void show(std::string_view message);
  void clear();

 private:
  bool shown_ = false;
};

}  // namespace vramcast::cli
