#include "tracer/launcher/unsent_report.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>
#include <map>

#include "base/file.h"
#include "base/secrets.h"
#include "base/text.h"
#include "tracer/uploads/unsent.h"

namespace vramcast {

void report_unsent(const ProcessOptions& process, const std::filesystem::path& run_folder) {
  struct Unsent {
    std::string first;
    std::int64_t count = 0;
  };
  std::map<std::string, Unsent> by_host;
  for (const auto& line : split(read_file(run_folder / uploads::kUnsentFile).value_or(""), '\n')) {
    const size_t tab = line.find('\t');
    if (tab == std::string::npos) continue;
    ++by_host.try_emplace(line.substr(0, tab), Unsent{line.substr(tab + 1)}).first->second.count;
  }
  const Secrets secrets(process.arguments);
  for (const auto& [host, unsent] : by_host) {
    const std::string message = fmt::format(
        "did not send {} to {} ({}{}); --allow-uploads lets uploads through",
        counted(unsent.count, "upload"), host, unsent.first, unsent.count > 1 ? ", ..." : "");
    ::dprintf(process.errors.value_or(STDERR_FILENO), "vramcast: %s\n",
              printable(secrets.hidden_in(message)).c_str());
  }
}

}  // namespace vramcast
