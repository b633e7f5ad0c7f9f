// Preloaded into every process of a traced command. One that was started to upload ends here,
// before its main(), with success, so that the script which called it goes on.

#include <fcntl.h>
#include <sys/auxv.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <vector>

#include "tracer/uploads/curl_config.h"
#include "tracer/uploads/unsent.h"
#include "tracer/uploads/upload_commands.h"

namespace vramcast::uploads {
namespace {

void note_unsent(const Upload& upload) {
  const char* folder = std::getenv("VRAMCAST_RUN");
  if (folder == nullptr) return;
  const std::string path = std::string(folder) + "/" + kUnsentFile;
  const std::string line = upload.host + "\t" + upload.what + "\n";
  const int list = ::open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND, 0600);
  [[maybe_unused]] const ssize_t written = ::write(list, line.data(), line.size());
}

// Or else the program that writes into the pipe would be killed.
void drain_input(std::span<const std::string_view> words) {
  const auto names_input = [](std::string_view word) {
    return word == "-" || word == "-T-" || word == "rcat" || word.ends_with("@-");
  };
  if (std::ranges::none_of(words, names_input)) return;
  std::array<char, 65536> buffer = {};
  while (::read(STDIN_FILENO, buffer.data(), buffer.size()) > 0) {
  }
}

// glibc gives a library's constructors the arguments of main().
__attribute__((constructor)) void stop_upload(int count, char** arguments) {
  // The file that was executed. For a script, its interpreter's words come before it.
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  const auto* executed = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));
  if (executed == nullptr || count == 0) return;
  const std::string_view path = executed;
  std::vector<std::string_view> words(arguments, arguments + count);
  const auto script = std::ranges::find(words, path);
  words.erase(words.begin(), (script == words.end() ? words.begin() : script) + 1);

  const std::string_view program = path.substr(path.rfind('/') + 1);
  std::vector<std::string> configured;
  if (program == "curl") {
    configured = with_curl_configs(words);
    words.assign(configured.begin(), configured.end());
  }

  const std::optional<Upload> upload = upload_by(program, words);
  if (!upload) return;
  note_unsent(*upload);
  drain_input(words);
  ::_exit(0);
}

}  // namespace
}  // namespace vramcast::uploads
