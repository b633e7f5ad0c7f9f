#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>

namespace vramcast::cli {

// The last row of the terminal, kept apart from what another program writes there. It shows nothing
// unless standard error is a terminal.
class StatusLine {
 public:
  StatusLine();
  StatusLine(const StatusLine&) = delete;
  StatusLine& operator=(const StatusLine&) = delete;
  ~StatusLine();

  [[nodiscard]] bool is_shown() const { return rows_ != 0; }
  void show(std::string_view message);

 private:
  int rows_ = 0;
  pid_t owner_;
  std::string shown_;
};

}  // namespace vramcast::cli
