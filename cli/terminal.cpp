#include "cli/terminal.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <utility>

#include "base/text.h"

namespace vramcast::cli {

namespace {

std::FILE* output = stdout;

std::string from_here(std::string text) {
  static const std::string here = [] {
    std::error_code gone;
    return (std::filesystem::current_path(gone) / "").string();
  }();
  if (here.size() < 2) return text;
  for (size_t at = 0; (at = text.find(here, at)) != std::string::npos;) {
    const size_t end = at + here.size();
    const bool begins_word = at == 0 || text[at - 1] == ' ';
    // Only before a line's number, so that the paths in a command stay as they were typed.
    const std::string_view rest =
        std::string_view(text).substr(std::min(text.find(':', end), text.size()));
    const bool has_line =
        rest.starts_with(":cell ") || (rest.size() > 1 && rest[1] >= '0' && rest[1] <= '9');
    if (begins_word && has_line) {
      text.erase(at, here.size());
    } else {
      at = end;
    }
  }
  return text;
}

}  // namespace

OnStandardError::OnStandardError() {
  std::fflush(stdout);
  output = stderr;
}

OnStandardError::~OnStandardError() { output = stdout; }

void print_line(std::string_view line) {
  fmt::print(output, "{}\n", printable(from_here(std::string(line))));
}

std::vector<std::string> table_lines(const std::vector<std::vector<std::string>>& rows,
                                     std::string_view alignment, std::string_view indent) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::vector<std::string> lines;
  for (const auto& row : rows) {
    std::string line(indent);
    for (size_t i = 0; i < row.size(); ++i) {
      const std::string padding(widths[i] - row[i].size(), ' ');
      line += i < alignment.size() && alignment[i] == 'r' ? padding + row[i] : row[i] + padding;
      line += "  ";
    }
    lines.push_back(line.substr(0, line.find_last_not_of(' ') + 1));
  }
  return lines;
}

void print_table(const std::vector<std::vector<std::string>>& rows, std::string_view alignment,
                 std::string_view indent) {
  std::vector<std::vector<std::string>> shown = rows;
  for (std::vector<std::string>& row : shown) std::ranges::transform(row, row.begin(), from_here);
  for (const std::string& line : table_lines(shown, alignment, indent)) print_line(line);
}

void print_paragraph(std::string_view text, std::string_view indent) {
  std::string line(indent);
  const std::optional<size_t> width = terminal_width();
  for (const std::string& word : split(from_here(std::string(trimmed(text))), ' ')) {
    if (line.size() > indent.size()) {
      if (width && line.size() + 1 + word.size() > *width) {
        print_line(std::exchange(line, std::string(indent)));
      } else {
        line += ' ';
      }
    }
    line += word;
  }
  print_line(line);
}

std::optional<size_t> terminal_width() {
  constexpr size_t kUsual = 80;
  winsize size = {};
  if (::ioctl(::fileno(output), TIOCGWINSZ, &size) != 0) return std::nullopt;
  return size.ws_col > 0 ? size.ws_col : kUsual;
}

void say(std::string_view message) {
  std::fflush(stdout);
  std::fprintf(stderr, "vramcast: %s\n", printable(from_here(std::string(message))).c_str());
}

void Progress::show(std::string_view message) {
  if (::isatty(STDERR_FILENO) == 0) return;
  fmt::print(stderr, "\r\x1b[K{}", printable(message));
  shown_ = true;
}

void Progress::clear() {
  if (shown_) std::fputs("\r\x1b[K", stderr);
  shown_ = false;
}

}  // namespace vramcast::cli
