#include "base/output_file.h"

#include "base/file.h"
#include "base/input_error.h"

namespace vramcast {
namespace {

namespace fs = std::filesystem;

bool holds_something(const fs::path& path) { return fs::exists(path) && fs::file_size(path) > 0; }

}  // namespace

fs::path checked_output(const fs::path& output, const OutputKind& kind) {
  std::error_code error;
  const fs::file_status status = fs::status(output, error);
  if (!output.has_filename() || (fs::exists(status) && !fs::is_regular_file(status))) {
    throw InputError("cannot write the {} to '{}', which is not a file; name one with {}",
                     kind.name, output.string(), kind.flag);
  }
  if (!fs::exists(status)) return fs::absolute(output);
  if (holds_something(output) && !kind.is_one(output)) {
    throw InputError("{} exists and is not a {}, so it is left alone; name another with {}",
                     output.string(), kind.name, kind.flag);
  }
  return fs::canonical(output);
}

std::optional<fs::path> move_aside(const fs::path& output) {
  if (!holds_something(output)) return std::nullopt;
  for (int number = 1;; ++number) {
    fs::path backup = fmt::format("{}.{}", output.string(), number);
    if (fs::exists(fs::symlink_status(backup))) continue;
    fs::rename(output, backup);
    return backup;
  }
}

OutputFile::OutputFile(const fs::path& output, const OutputKind& kind)
    : output_(checked_output(output, kind)), partial_(create_file_beside(output_)) {}

OutputFile::~OutputFile() {
  std::error_code ignored;
  fs::remove(partial_, ignored);
}

std::optional<fs::path> OutputFile::finish() {
  std::optional<fs::path> backup = move_aside(output_);
  fs::rename(partial_, output_);
  return backup;
}

}  // namespace vramcast
