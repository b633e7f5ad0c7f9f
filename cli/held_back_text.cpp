#include "cli/held_back_text.h"

#include "cli/terminal.h"
namespace vramcast::cli {
void say_held_back(const layer::HeldBack& held_back) {
  if (const std::string line = describe(held_back); !line.empty()) say(line);
}
}  // namespace vramcast::cli
