#include "cli/status_line.h"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <utility>

#include "base/installation.h"
#include "base/text.h"

namespace vramcast::cli {
namespace {

winsize size_of_terminal() {
  winsize size = {};
  if (environment_variable("TERM").value_or("dumb") != "dumb")
    ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size);
  return size.ws_row > 2 && size.ws_col > 2 ? size : winsize{};
}

// In one write, so that the other program's output cannot come between.
void write_last_row(int rows, int scrolling_rows, std::string_view text) {
  const std::string codes =
      fmt::format("\0337\033[1;{}r\033[{};1H\033[2K{}\0338", scrolling_rows, rows, text);
  std::ignore = ::write(STDERR_FILENO, codes.data(), codes.size());
}

}  // namespace

StatusLine::StatusLine() : rows_(size_of_terminal().ws_row), owner_(::getpid()) {}

StatusLine::~StatusLine() {
  if (!shown_.empty() && ::getpid() == owner_) write_last_row(rows_, rows_, "");
}

void StatusLine::show(std::string_view message) {
  if (!is_shown() || message.empty() || message == shown_) return;
  const winsize size = size_of_terminal();
  if (size.ws_row == 0) return;
  // A row must be free below the cursor before the last one is taken.
  if (std::exchange(shown_, message).empty()) std::fputs("\033D\033M", stderr);
  rows_ = size.ws_row;
  write_last_row(rows_, rows_ - 1, ("vramcast: " + printable(message)).substr(0, size.ws_col - 1U));
}

}  // namespace vramcast::cli
