#include "tests/fuzz/fuzzed_file.h"

#include <sys/mman.h>

#include "base/file.h"
#include "base/input_error.h"
#include "proto/shown_recipe.h"
#include "proto/trace_summary.h"

namespace vramcast {

void read_as_file(std::string_view content,
                  const std::function<LoadedTrace(const std::filesystem::path&)>& read) {
  File file(::memfd_create("input", MFD_CLOEXEC), "the input");
  file.write(content);
  try {
    const LoadedTrace trace = read(fmt::format("/proc/self/fd/{}", file.descriptor()));
    summarize(*trace);
    recipe_line(trace->provenance().recipe());
  } catch (const InputError&) {
    return;
  }
}

}  // namespace vramcast
