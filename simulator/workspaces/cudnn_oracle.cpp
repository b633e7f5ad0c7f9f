#include "simulator/workspaces/cudnn_oracle.h"

#include <fcntl.h>
#include <sys/socket.h>

#include <array>
#include <csignal>
#include <map>
#include <set>

#include "base/file.h"
#include "base/input_error.h"
#include "base/installation.h"
#include "base/process.h"
#include "base/text.h"
#include "proto/message_pipe.h"

namespace vramcast {
namespace {

namespace fs = std::filesystem;

// One odd problem may crash cuDNN, but one that keeps failing is not worth starting again.
constexpr int kMostFailures = 3;
// Each loads its own cuDNN, which takes host memory.
constexpr int kMostServers = 16;

constexpr const char* kCudnnInPackages = "nvidia/cudnn/lib/libcudnn.so.9";

// PyTorch may come from outside the prefix: through a .pth file, --system-site-packages or --user.
std::optional<fs::path> cudnn_on_python_path() {
  try {
    const ScratchFolder folder;
    const File answer(folder.path() / "path", O_WRONLY | O_CREAT);
    const File nowhere("/dev/null", O_WRONLY);
    wait_for_process(start_process(
        {.arguments = {python_for_workloads(), "-c", "import sys; print(*sys.path, sep='\\n')"},
         .output = answer.descriptor(),
         .errors = nowhere.descriptor()}));
    std::error_code error;
    for (const fs::path packages : split(read_file(folder.path() / "path").value_or(""), '\n')) {
      const fs::path library = packages / kCudnnInPackages;
      if (library.is_absolute() && fs::exists(library, error)) return library;
    }
  } catch (const std::runtime_error&) {
    // Simulating needs no Python.
  }
  return std::nullopt;
}

std::optional<fs::path> find_cudnn() {
  std::error_code error;
  if (const auto chosen = environment_variable("VRAMCAST_CUDNN")) {
    return fs::is_regular_file(*chosen, error) ? std::optional(fs::absolute(*chosen))
                                               : std::nullopt;
  }
  for (const auto& python : fs::directory_iterator(program_folder().parent_path() / "lib", error)) {
    const fs::path library = python.path() / "site-packages" / kCudnnInPackages;
    if (fs::exists(library, error)) return library;
  }
  static const std::optional<fs::path> elsewhere = cudnn_on_python_path();
  return elsewhere;
}

// Tells one release from another without the cost of loading it.
std::string stamp_of(const fs::path& library) {
  constexpr int kRevision = 2;  // of what the server makes of cuDNN's answers
  return fmt::format("{} {} {} {} {}", VRAMCAST_VERSION, kRevision, library.string(),
                     fs::file_size(library),
                     fs::last_write_time(library).time_since_epoch().count());
}

}  // namespace

class CudnnOracle::Server {
 public:
  explicit Server(const fs::path& library) {
    std::array<int, 2> ends{};
    if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return;
    File ours(ends[0], "cuDNN");
    const File theirs(ends[1], "cuDNN");
    try {
      const File nowhere("/dev/null", O_WRONLY);
      process_ = start_process({.arguments = {library_folder() / "vramcast-cudnn", library},
                                .input = theirs.descriptor(),
                                .output = theirs.descriptor(),
                                .errors = nowhere.descriptor()});
      socket_.emplace(std::move(ours));
    } catch (const InputError&) {
      // An installation without the tracer has no such program.
    }
  }

  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  ~Server() {
    if (!socket_) return;
    ::kill(process_, SIGKILL);
    wait_for_process(process_);
  }

  std::optional<pb::WorkspaceAnswer> ask(const pb::WorkspaceQuestion& question) {
    pb::WorkspaceAnswer answer;
    const bool answered = socket_ && send_message(socket_->descriptor(), question) &&
                          receive_message(socket_->descriptor(), answer) &&
                          answer.workspaces_size() == question.problems_size();
    return answered ? std::optional(answer) : std::nullopt;
  }

 private:
  std::optional<File> socket_;
  pid_t process_ = 0;
};

CudnnOracle::~CudnnOracle() = default;

CudnnOracle::CudnnOracle() : library_(find_cudnn()) {
  if (library_) library_stamp_ = stamp_of(*library_);
}

// Each problem once and in one order, since every plan for a trace has the same ones in its own.
std::optional<pb::WorkspaceAnswer> CudnnOracle::ask(const pb::WorkspaceQuestion& question) {
  std::vector<std::string> asked;
  for (const auto& problem : question.problems()) asked.push_back(problem.SerializeAsString());
  const std::set<std::string> distinct(asked.begin(), asked.end());
  pb::WorkspaceQuestion sorted;
  sorted.set_card(question.card());
  std::map<std::string_view, int> place;
  for (const std::string& problem : distinct) {
    place[problem] = sorted.problems_size();
    sorted.add_problems()->ParseFromString(problem);
  }
  const std::optional<pb::WorkspaceAnswer> known = ask_cache(sorted);
  if (!known) return std::nullopt;
  pb::WorkspaceAnswer answer;
  answer.set_cudnn_version(known->cudnn_version());
  for (const std::string& one : asked) *answer.add_workspaces() = known->workspaces(place[one]);
  return answer;
}

std::optional<pb::WorkspaceAnswer> CudnnOracle::ask_cache(const pb::WorkspaceQuestion& question) {
  const std::string asked = question.SerializeAsString();
  const fs::path path =
      cache_folder() / "workspaces" / fmt::format("{:016x}", std::hash<std::string>()(asked));
  pb::CachedWorkspaces cached;
  if (cached.ParseFromString(read_file(path).value_or("")) && cached.question() == asked &&
      cached.answer().workspaces_size() == question.problems_size() &&
      (!library_ || cached.library() == library_stamp_)) {
    return cached.answer();
  }

  std::optional<pb::WorkspaceAnswer> answer = ask_server(question);
  if (!answer) return std::nullopt;
  cached.set_library(library_stamp_);
  cached.set_question(asked);
  *cached.mutable_answer() = *answer;
  try {
    fs::create_directories(path.parent_path());
    write_atomically(path, cached.SerializeAsString());
  } catch (const std::runtime_error&) {
    // A cache that cannot be written only costs time.
  }
  return answer;
}

std::optional<pb::WorkspaceAnswer> CudnnOracle::ask_server(const pb::WorkspaceQuestion& question) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return busy_ < kMostServers; });
  if (!library_ || failures_ >= kMostFailures) return std::nullopt;
  std::unique_ptr<Server> server;
  if (!idle_.empty()) {
    server = std::move(idle_.back());
    idle_.pop_back();
  }
  ++busy_;
  lock.unlock();

  if (!server) server = std::make_unique<Server>(*library_);
  std::optional<pb::WorkspaceAnswer> answer = server->ask(question);

  lock.lock();
  --busy_;
  if (answer) {
    idle_.push_back(std::move(server));
  } else {
    ++failures_;
  }
  changed_.notify_all();
  return answer;
}

}  // namespace vramcast
