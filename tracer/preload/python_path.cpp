// Keeps vramcast's folders first on PYTHONPATH in every process of a traced command. A Python that
// starts without them, as in `PYTHONPATH=. python train.py`, is not traced and its uploads are
// sent.
//
// It works on `environ` itself: bash has a getenv() and a setenv() of its own, which are not ready
// before its main().

#include <unistd.h>

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace vramcast::device {
namespace {

constexpr std::string_view kPythonPath = "PYTHONPATH=";
// The launcher sets both.
constexpr std::string_view kRun = "VRAMCAST_RUN=";
constexpr std::string_view kOurFolders = "VRAMCAST_PYTHONPATH=";

std::string_view value_of(std::string_view start) {
  for (char** one = environ; one != nullptr && *one != nullptr; ++one) {
    if (std::string_view(*one).starts_with(start)) return *one + start.size();
  }
  return {};
}

// An empty one among others stands for the current folder.
std::vector<std::string_view> folders_in(std::string_view path) {
  std::vector<std::string_view> folders;
  for (size_t at = 0; !path.empty() && at <= path.size(); at += folders.back().size() + 1) {
    folders.push_back(path.substr(at, path.find(':', at) - at));
  }
  return folders;
}

__attribute__((constructor)) void restore_python_path() {
  const std::string_view ours = value_of(kOurFolders);
  if (ours.empty() || value_of(kRun).empty()) return;
  const std::string_view given = value_of(kPythonPath);
  const std::vector<std::string_view> our_folders = folders_in(ours);
  std::string path(ours);
  for (const std::string_view folder : folders_in(given)) {
    if (std::ranges::count(our_folders, folder) == 0) path.append(":").append(folder);
  }
  if (path == given) return;

  // Never freed, since the environment is read until the process ends.
  static auto* const variable = new std::string(std::string(kPythonPath) + path);
  static auto* const variables = new std::vector<char*>{variable->data()};
  for (char** one = environ; *one != nullptr; ++one) {
    if (!std::string_view(*one).starts_with(kPythonPath)) variables->push_back(*one);
  }
  variables->push_back(nullptr);
  environ = variables->data();
}

}  // namespace
}  // namespace vramcast::device
