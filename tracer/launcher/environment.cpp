// tracer/python/vramcast/launcher.py is the other end of the variables here.

#include "tracer/launcher/environment.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>

#include "base/file.h"
#include "base/input_error.h"
#include "base/installation.h"
#include "base/text.h"
#include "job/recipe.h"
#include "simulator/catalogue/nccl_memory.h"
#include "tracer/launcher/fork_servers.h"
#include "tracer/launcher/trackers.h"
#include "tracer/layer/files/layer.h"

namespace vramcast {
namespace {

namespace fs = std::filesystem;
using Variables = std::map<std::string, std::string>;

std::string ahead_of(const char* variable, const std::string& ours) {
  const auto theirs = environment_variable(variable);
  return theirs ? ours + ":" + *theirs : ours;
}

bool is_on_path(const char* command) {
  return std::ranges::any_of(
      split(environment_variable("PATH").value_or(""), ':'),
      [&](const fs::path& one) { return ::access((one / command).c_str(), X_OK) == 0; });
}

bool may_have_effects(const TraceRequest& request) {
  return !request.kept.empty() || request.allows_uploads || request.allows_commands;
}

Variables virtual_device(const TraceRequest& request, const fs::path& library) {
  // Kernels that are tuned here are tuned on made-up times, which a real run must never reuse.
  // Nor does one get machine code, unless what the program makes of it can leave the run.
  const bool outlines = !may_have_effects(request);
  const fs::path compiled = cache_for_command() / "compiled" / (outlines ? "" : "whole");
  const auto listed = std::ranges::find(gpu_catalogue(), request.gpu_id, &Gpu::id);
  const bool has_nvlink = listed != gpu_catalogue().end() && listed->has_nvlink();
  return {{kCardVariable, encode_card(request.card)},
          {kDevicesVariable, std::to_string(devices_of(request.recipe))},
          {kLinksVariable, fmt::format("{:d} {}", has_nvlink, request.recipe.nodes())},
          {"VRAMCAST_RANK", std::to_string(request.rank.own)},
          {"VRAMCAST_ONE_GPU", request.ranks.each_sees_one_gpu ? "1" : ""},
          {"VRAMCAST_MAIL", request.rank.mail},
          {"VRAMCAST_LIVE", fmt::format("{}", fmt::join(request.rank.live, " "))},
          {"VRAMCAST_MAY_WANT", !request.rank.may_want_stages ? ""
                                : request.recipe.has_rank()   ? "values"
                                                              : "stages"},
          {"VRAMCAST_WORLD", std::to_string(request.recipe.world())},
          {"VRAMCAST_COMPUTE", request.recipe.compute() ? "1" : "0"},
          {"VRAMCAST_OUTLINES", outlines ? "1" : "0"},
          {"TRITON_LIBCUDA_PATH", library},
          {"TRITON_CACHE_DIR", compiled / "triton"},
          {"TORCHINDUCTOR_CACHE_DIR", compiled / "inductor"},
          {"TORCHINDUCTOR_AUTOTUNE_REMOTE_CACHE", "0"},
          {"TORCHINDUCTOR_FX_GRAPH_REMOTE_CACHE", "0"}};
}

}  // namespace

std::vector<fs::path> kept_paths(const TraceRequest& request) {
  std::vector<fs::path> kept;
  for (const fs::path& path : request.kept) {
    std::error_code error;
    const fs::path whole = fs::weakly_canonical(fs::absolute(path, error), error);
    if (error || path.empty()) {
      throw InputError("--keep needs a path that can be reached, not '{}'", path.string());
    }
    kept.push_back(whole.has_filename() ? whole : whole.parent_path());
  }
  return kept;
}

fs::path cache_for_command() {
  std::error_code error;
  const fs::path resolved = fs::weakly_canonical(cache_folder(), error);
  return error ? cache_folder() : resolved;
}

std::vector<fs::path> cached_by_command() {
  const fs::path cache = cache_for_command();
  return {cache / "bytecode", cache / "compiled", cache / "probe"};
}

std::optional<fs::path> servers_for(const TraceRequest& request) {
  // A run that is forked may have to begin again, so nothing that it does may be real.
  if (!request.is_virtual || may_have_effects(request)) return std::nullopt;
  if (environment_variable(kAfreshVariable)) return std::nullopt;
  // The tests name theirs, to share them between commands.
  return request.servers ? request.servers
                         : std::optional<fs::path>(environment_variable(kServersVariable));
}

ProcessOptions traced_process(const TraceRequest& request, const fs::path& run_folder,
                              bool moves_loops) {
  if (!fs::exists(library_folder() / "libcuda.so.1")) {
    throw InputError("the virtual device is not in {}; run `make setup`",
                     library_folder().string());
  }
  // Through a link, because the installation's own path may hold spaces or colons.
  const std::optional<fs::path> servers = servers_for(request);
  const fs::path library = servers.value_or(run_folder) / "lib";
  if (!servers) fs::create_directory_symlink(library_folder(), library);
  const char* device =
      request.is_virtual ? "{0}/libcuda.so.1:{0}/libnvidia-ml.so.1" : "{0}/libvramcast_watch.so";
  const std::string preloads = fmt::format(fmt::runtime(device), library.string());
  const std::string python_path = fmt::format("{0}/startup:{0}/python", library.string());

  ProcessOptions process;
  process.arguments = command_for(request.recipe, request.batch);
  process.folder = request.recipe.folder();
  process.output = process.errors = request.program_output;
  process.environment = {{"LD_PRELOAD", ahead_of("LD_PRELOAD", preloads)},
                         {"PYTHONPATH", ahead_of("PYTHONPATH", python_path)},
                         {"VRAMCAST_PYTHONPATH", python_path},  // for preload/python_path.cpp
                         {"VRAMCAST_RUN", run_folder},
                         {"VRAMCAST_LAUNCHER", std::to_string(::getpid())},
                         {"VRAMCAST_BATCH", std::to_string(request.batch)},
                         {"VRAMCAST_STEPS", std::to_string(request.recipe.steps())},
                         {"VRAMCAST_CACHE", cache_for_command()}};
  process.environment[kServersVariable] = servers.value_or("");
  // The built-in workloads are one program, whose imports depend on the family.
  const std::string& workload = request.recipe.workload();
  process.environment["VRAMCAST_FAMILY"] = workload.substr(0, workload.find(':'));
  if (!is_real_run(request)) {
    if (!request.allows_uploads) {
      process.environment["VRAMCAST_NO_UPLOADS"] = "1";
      process.environment["LD_PRELOAD"] += ":" + (library / "libvramcast_uploads.so").string();
      process.environment.merge(trackers_off(run_folder));
    }
    // Last, since it passes no call on to another library.
    process.environment["LD_PRELOAD"] += ":" + (library / "libvramcast_shortcut.so").string();
    process.environment[layer::kLayerVariable] = layer::Layer::shared_file(run_folder);
  }
  if (request.is_virtual) process.environment.merge(virtual_device(request, library));
  if (request.is_virtual && is_on_path("nvidia-smi")) {
    process.environment["PATH"] = ahead_of("PATH", library / "commands");
    process.environment["VRAMCAST_OWN_PYTHON"] = python_for_workloads();
  }
  // Little is computed, and threads that spin between would take the cores from everything else.
  if (request.is_virtual && !environment_variable("OMP_WAIT_POLICY")) {
    process.environment["OMP_WAIT_POLICY"] = "PASSIVE";
  }
  // With no machine code to make, a pool of compilers would only import PyTorch again.
  if (request.is_virtual && !may_have_effects(request) &&
      !environment_variable("TORCHINDUCTOR_COMPILE_THREADS")) {
    process.environment["TORCHINDUCTOR_COMPILE_THREADS"] = "1";
  }
  // In files, since a plan may be longer than a variable can be.
  for (const auto& [name, value] : options_for_tracer(request.recipe)) {
    write_atomically(run_folder / ("option-" + name), value);
  }
  process.environment["VRAMCAST_SEED"] =
      request.recipe.has_seed() ? std::to_string(request.recipe.seed()) : "";
  process.environment["VRAMCAST_TIME_LIMIT"] = std::to_string(request.recipe.time_limit());
  process.environment["VRAMCAST_TOUR"] = fmt::format(
      "{} {} {}", request.is_brief ? "brief" : "",
      request.recipe.counts_work() ? "counts-work" : "", moves_loops ? "" : "every-turn");
  std::string& kept = process.environment["VRAMCAST_KEPT"];
  for (const fs::path& path : kept_paths(request)) kept += path.string() + "\n";
  process.environment["VRAMCAST_LEANING"] = std::to_string(request.leaning);
  process.environment["VRAMCAST_VIRTUAL"] = request.is_virtual ? "1" : "0";
  process.environment.insert(request.settings.begin(), request.settings.end());
  // A built-in workload must not import a file of the same name from the current folder.
  if (!request.recipe.workload().empty()) process.environment["PYTHONSAFEPATH"] = "1";
  return process;
}

}  // namespace vramcast
