#include "tracer/guard/checkpoint_files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <string_view>

namespace vramcast::guard {
namespace {

namespace fs = std::filesystem;
using Words = std::initializer_list<std::string_view>;

std::string lower_name(const fs::path& path) {
  std::string name = path.filename();
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return name;
}

bool holds_any(std::string_view text, Words parts) {
  return std::ranges::any_of(parts,
                             [&](auto part) { return text.find(part) != std::string_view::npos; });
}

// Anywhere among its extensions, for model.pth.tar and last.ckpt.tmp.
bool has_extension(const std::string& name, Words extensions) {
  return holds_any(name + ".", extensions);
}

bool is_checkpoint_folder(const fs::path& folder) {
  const std::string name = lower_name(folder);
  return std::ranges::any_of(Words{"checkpoint", "tmp-checkpoint", "ckpt", "global_step"},
                             [&](auto start) { return name.starts_with(start); });
}

std::string first_bytes(const fs::path& path) {
  constexpr size_t kLookedAt = 4096;
  std::error_code error;
  const int descriptor =
      fs::is_regular_file(path, error) ? ::open(path.c_str(), O_RDONLY | O_CLOEXEC) : -1;
  if (descriptor < 0) return {};
  std::string start(kLookedAt, '\0');
  start.resize(std::max<ssize_t>(::read(descriptor, start.data(), start.size()), 0));
  ::close(descriptor);
  return start;
}

// torch.save's archive and its older pickle, a pickle of tensors, or safetensors.
bool starts_like_weights(std::string_view start) {
  constexpr size_t kLengthBytes = 8;
  return (start.starts_with("PK") && holds_any(start, {"/data.pkl"})) ||
         (start.starts_with('\x80') &&
          holds_any(start, {"\x6c\xfc\x9c\x46\xf9", "torch._utils", "torch.nn."})) ||
         (start.size() > kLengthBytes && start[kLengthBytes - 1] == '\0' &&
          start[kLengthBytes] == '{' && holds_any(start, {"\"data_offsets\"", "\"__metadata__\""}));
}

bool is_companion(const std::string& name) {
  const bool is_settings = has_extension(name, {".json.", ".yaml.", ".jinja.", ".model."});
  return (is_settings && holds_any(name, {"config", "state", "index", "token", "vocab", "args",
                                          "opt.", "hyp", "hparams", "template"})) ||
         std::ranges::count(
             Words{"results.csv", "merges.txt", "vocab.txt", "training_args.bin", ".metadata",
                   "latest", "last_checkpoint", "latest_checkpointed_iteration.txt"},
             name) > 0;
}

}  // namespace

bool has_checkpoint_name(const fs::path& path) {
  const std::string name = lower_name(path);
  return has_extension(name, {".pt.", ".pth.", ".ckpt.", ".safetensors.", ".distcp.", ".onnx.",
                              ".gguf.", ".torchscript.", ".pt2.", ".nemo.", ".tfevents."}) ||
         (has_extension(name, {".bin.", ".pkl.", ".pickle.", ".npz.", ".tar.", ".h5.", ".zip."}) &&
          holds_any(name, {"model", "weight", "ckpt", "checkpoint", "epoch", "state", "best",
                           "last", "optim", "sched"}));
}

bool is_beside_checkpoint(const fs::path& path) {
  constexpr int kMostLookedAt = 1000;
  std::error_code error;
  int looked_at = 0;
  for (fs::directory_iterator one(path.parent_path(), error), end;
       one != end && ++looked_at < kMostLookedAt; one.increment(error)) {
    // ultralytics and YOLOv5 keep a run's weights one folder down.
    if (has_checkpoint_name(one->path()) ||
        (one->path().filename() == "weights" && is_beside_checkpoint(one->path() / "any"))) {
      return true;
    }
  }
  return false;
}

bool is_checkpoint(const fs::path& path) {
  const std::string start = first_bytes(path);
  if (start.starts_with("\x89VTRACE")) return false;  // wherever the user has it written
  return has_checkpoint_name(path) || is_checkpoint_folder(path.parent_path()) ||
         is_checkpoint_folder(path.parent_path().parent_path()) || starts_like_weights(start) ||
         (is_companion(lower_name(path)) && is_beside_checkpoint(path));
}

bool is_exempt(const fs::path& path) {
  const std::string_view text = path.native();
  return text.starts_with("/proc/") || text.starts_with("/sys/") ||
         (text.starts_with("/dev/") && !text.starts_with("/dev/shm/")) ||
         holds_any(text,
                   {"/models--", "/datasets--", "/hub/checkpoints/", "/torchinductor_", "/.triton/",
                    "/compiled/inductor/", "/compiled/triton/", "/__pycache__/"});
}

}  // namespace vramcast::guard
