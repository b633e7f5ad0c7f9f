#include "tracer/layer/command_guard.h"

#include <algorithm>
#include <regex>

namespace vramcast::layer {
namespace {

bool is_harmless(const std::string& name) {
  static const std::regex known(
      // Compilers, perhaps with a target before them and a version after.
      R"((\w+-\w+-[-\w]*)?(gcc|g\+\+|cc|c\+\+|clang|clang\+\+|as|ld(\.\w+)?|ar|objcopy))"
      R"((-[\d.]+)?|cc1|cc1plus|collect2|lto1|lto-wrapper|cpp|ccache|ninja|make|nvcc|cicc|)"
      R"(cudafe\+\+|ptxas[-\w]*|fatbinary|nvlink|cuobjdump|nvdisasm|ldconfig(\.real)?|)"
      // Interpreters and launchers, which the tracer follows.
      R"(python[\d.]*t?|torchrun|torch_shm_manager|sh|bash|dash|zsh|env|xargs|timeout|nice|nohup|)"
      // Those that only look.
      R"(nvidia-smi|uname|lscpu|nproc|free|df|du|ps|id|whoami|getconf|which|file|fc-list|date|)"
      R"(sleep|true|false|test|echo|printf|pwd|ls|stat|find|cat|head|tail|wc|grep|sed|cut|tr|sort|)"
      R"(uniq|seq|dirname|basename|readlink|realpath|(md5|sha\d+)sum|openssl|ffprobe|)"
      // Those that write files.
      R"(cp|mv|rm|ln|mkdir|rmdir|mktemp|touch|chmod|tee|tar|gzip|gunzip|zip|unzip|xz|zstd|ffmpeg|)"
      R"(sox)");
  constexpr size_t kLongestName = 64;
  return name.size() <= kLongestName && std::regex_match(name, known);
}

}  // namespace

bool CommandGuard::allows(const std::filesystem::path& program) {
  std::error_code ignored;
  const std::string name = program.filename();
  if (!sign_ || !exists(*sign_, ignored) || is_harmless(name)) return true;
  if (std::ranges::count(skipped_, name) == 0) skipped_.push_back(name);
  return false;
}

}  // namespace vramcast::layer
