#include "tracer/launcher/launcher.h"

#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <iterator>
#include <sstream>

#include "base/file.h"
#include "base/input_error.h"
#include "job/recipe.h"
#include "proto/trace_summary.h"
#include "tracer/launcher/compiled_cache.h"
#include "tracer/launcher/disk_room.h"
#include "tracer/launcher/environment.h"
#include "tracer/launcher/fork_servers.h"
#include "tracer/launcher/pending_trace.h"
#include "tracer/launcher/run_folder.h"
#include "tracer/launcher/supervisor.h"
#include "tracer/launcher/unsent_report.h"

namespace vramcast {
namespace {

pb::Device device_of(const Card& card) {
  pb::Device device;
  device.set_name(card.name);
  device.set_enforced(card.enforced != 0);
  device.set_capacity_bytes(card.capacity_bytes);
  device.set_unavailable_bytes(card.unavailable_bytes);
  device.set_compute_capability(static_cast<std::int32_t>(card.compute_capability));
  device.set_multiprocessors(static_cast<std::int32_t>(card.multiprocessors));
  device.set_threads_per_multiprocessor(static_cast<std::int32_t>(card.threads_per_multiprocessor));
  return device;
}

pb::Provenance provenance_of(const TraceRequest& request) {
  pb::Provenance provenance;
  provenance.set_vramcast_version(VRAMCAST_VERSION);
  provenance.set_batch(request.batch);
  *provenance.mutable_recipe() = request.recipe;
  pb::Device& device = *provenance.mutable_device() = device_of(request.card);
  device.set_is_virtual(request.is_virtual);
  if (request.is_virtual) device.set_gpu(request.gpu_id);
  device.set_card(encode_card(request.card));
  return provenance;
}

// Which of the machine's cards the program used is known only once it has run.
pb::Device real_device_used(const TraceRequest& request, const std::string& name) {
  const auto used = std::ranges::find(request.real_cards, name, &Card::name);
  const Card& card = used == request.real_cards.end() ? request.card : *used;
  pb::Device device = device_of(card);
  device.set_card(encode_card(card));
  if (const Gpu* known = catalogued(card)) device.set_gpu(known->id);
  return device;
}

// The recording process knows most about its own end, but it may have had no time to say, and it
// may be only one part of the command.
pb::Outcome final_outcome(pb::Outcome outcome, const Supervised& run) {
  if (outcome.ending() == pb::Outcome::STEP_LIMIT) return outcome;
  const bool explained = !ran_to_its_end(outcome) && outcome.ending() != pb::Outcome::UNKNOWN;
  if (run.host_memory_taken) {
    outcome.set_ending(pb::Outcome::HOST_MEMORY);
    outcome.set_error(fmt::format("it had taken {}", to_string(*run.host_memory_taken)));
  } else if (run.was_overdue) {
    outcome.set_ending(pb::Outcome::FAILED);
    outcome.set_error("it took far longer than the first rank, and may be waiting for another");
  } else if (run.interrupted) {
    outcome.set_ending(pb::Outcome::INTERRUPTED);
  } else if (!explained && run.status.value_or(0) != 0) {
    outcome.set_ending(pb::Outcome::FAILED);
    outcome.set_error(WIFSIGNALED(*run.status)
                          ? fmt::format("killed by a signal: {}", strsignal(WTERMSIG(*run.status)))
                          : fmt::format("exit code {}", WEXITSTATUS(*run.status)));
  }
  return outcome;
}

layer::Exceptions exceptions_for(const TraceRequest& request, const PendingTrace& pending) {
  namespace fs = std::filesystem;
  layer::Exceptions exceptions = {.ours = {pending.beginning()}};
  for (const fs::path& folder : cached_by_command()) {
    std::error_code ignored;  // the command says so, if it needs the folder
    fs::create_directories(folder, ignored);
    exceptions.ours.push_back(folder / "");
  }
  if (const auto servers = servers_for(request)) exceptions.ours.push_back(*servers / "");
  if (!request.rank.mail.empty()) exceptions.ours.push_back(request.rank.mail / "");
  for (const fs::path& path : kept_paths(request)) exceptions.kept.push_back(path);
  return exceptions;
}

void prepare(layer::Layer& files, const TraceRequest& request,
             const std::filesystem::path& run_folder) {
  if (request.rank.sees_lead_files && !request.rank.is_lead) files.inherit(request.rank.lead_files);
  if (!request.allows_commands) files.commands().guard_from(run_folder / "training");
}

void hand_on(std::optional<layer::Layer>& files, const RankRequest& rank, const pb::Trace& trace) {
  if (files && rank.is_lead && !rank.sees_lead_files && trace.provenance().world() > 1) {
    std::move(*files).hand_on(rank.lead_files);
  }
}

// What the program asked for instead of going on.
void throw_its_wish(const std::filesystem::path& run_folder, const Supervised& run) {
  if (const auto refusal = read_file(run_folder / "refusal")) throw ProgramRefusal("{}", *refusal);
  if (const auto wanted = read_file(run_folder / "stages"); wanted && !run.interrupted) {
    std::istringstream numbers(*wanted);
    using Numbers = std::istream_iterator<std::int32_t>;
    throw StagesWanted({Numbers(numbers), Numbers()});
  }
}

// What an attempt may do to save time. Neither is allowed to cause a failure that the user sees.
struct Shortcuts {
  bool forks = true;
  bool moves_loops = true;
};

void tell(const TraceRequest& request, std::string_view message) {
  const std::string line = fmt::format("vramcast: {}\n", message);
  std::ignore = ::write(request.program_output.value_or(STDERR_FILENO), line.data(), line.size());
}

// Under --steps auto, a run that is stopped for our own sake has only not reached the end.
void settle_limits(const TraceRequest& request, bool has_trained, pb::Trace& last) {
  if (request.recipe.time_limit() == 0 || !has_trained) return;
  if (last.outcome().ending() != pb::Outcome::SIZE_LIMIT) return;
  last.mutable_outcome()->set_ending(pb::Outcome::STEP_LIMIT);
  last.mutable_coverage()->add_unseen("all that follows the limit of a trace's size");
}

// Passes the program's progress on, and says whether it is overdue.
std::function<bool()> watch_over(const TraceRequest& request,
                                 const std::filesystem::path& run_folder) {
  if (!request.on_progress || request.is_further || request.rank.own != 0)
    return request.rank.is_overdue;
  write_atomically(run_folder / "progress", "starting the program");
  return [&request, progress = run_folder / "progress"] {
    request.on_progress(read_file(progress).value_or(""));
    return request.rank.is_overdue && request.rank.is_overdue();
  };
}

// Nothing if it must start again, with what is left of `may`. Then `signals` stay blocked, so that
// none is lost in between.
std::optional<TraceResult> attempt(const TraceRequest& request, Shortcuts& may,
                                   std::optional<BlockedSignals>& signals) {
  const RunFolder run_folder;
  ProcessOptions process = traced_process(request, run_folder.path(), may.moves_loops);
  process.environment[kAfreshVariable] = may.forks ? "" : "1";
  PendingTrace pending(request.output, provenance_of(request));
  std::filesystem::create_symlink(pending.beginning(), run_folder.path() / "trace");

  std::optional<layer::Layer> files;
  if (!is_real_run(request)) {
    prepare(files.emplace(run_folder.path(), exceptions_for(request, pending)), request,
            run_folder.path());
  }
  const CompiledCache compiled(cache_for_command() / "compiled");
  const DiskRoom layers_disk(run_folder.path());
  const Supervised run =
      supervise(process, files ? &*files : nullptr, request.host_memory, layers_disk,
                signals ? *signals : signals.emplace(), watch_over(request, run_folder.path()));
  if (run.must_start_afresh && std::exchange(may.forks, false)) return std::nullopt;
  // The user is shown no failure that forking may have caused. The tests' servers hide none.
  const bool doubts_failure = run.was_forked && request.servers;
  const bool has_moved_loops = exists(run_folder.path() / "passed-over");
  if (!doubts_failure && !has_moved_loops) signals.reset();
  report_unsent(process, run_folder.path());
  if (run.disk_ran_low || (files && files->ran_out_of_room())) layers_disk.refuse_as_full();
  layer::HeldBack held_back = files ? files->held_back() : layer::HeldBack();
  throw_its_wish(run_folder.path(), run);
  const std::optional<pb::Trace> recorded = pending.choose_recording();
  if (!recorded && run.status == 0 && !run.interrupted) {
    const std::string lost = describe(held_back);
    throw InputError(
        "the command ended without using CUDA through PyTorch, so there is nothing to trace. Move "
        "the model to \"cuda\", and do not start Python with -I, -E or -S{}{}",
        lost.empty() ? "" : "; ", lost);
  }
  const pb::Trace& known = recorded ? *recorded : pb::Trace::default_instance();
  pb::Trace last;
  *last.mutable_outcome() = final_outcome(known.outcome(), run);
  settle_limits(request, exists(run_folder.path() / "training"), last);
  if (last.outcome().ending() == pb::Outcome::FAILED) {
    // A stage's neighbours have read its messages, so it cannot start again by itself.
    const bool may_retry = !request.is_further && request.rank.live.empty() && !run.was_overdue;
    if (has_moved_loops && may_retry) {
      tell(request,
           "the program failed after steps were passed over, so it is run again with none");
      may = {.forks = false, .moves_loops = false};
      return std::nullopt;
    }
    if (doubts_failure && may_retry) {
      tell(request, "the program failed in a forked process, so it is run again afresh");
      may.forks = false;
      return std::nullopt;
    }
    refuse_if_room_ran_out(last.outcome().error(), layers_disk, request.program_output);
  }
  signals.reset();
  last.mutable_outcome()->clear_devices();  // the file has them, and merging would repeat them
  if (!request.is_virtual) {
    *last.mutable_provenance()->mutable_device() =
        real_device_used(request, known.provenance().device().name());
  }
  auto earlier = pending.finish(last, request.is_shareable);
  TraceResult result = {LoadedTrace(request.output), std::move(earlier), std::move(held_back),
                        files ? files->commands().skipped() : std::vector<std::string>(),
                        compiled.was_damaged()};
  hand_on(files, request.rank, known);
  return result;
}

}  // namespace

TraceResult run_traced(const TraceRequest& request) {
  check_recipe(request.recipe);
  std::optional<BlockedSignals> signals;
  for (Shortcuts may = {.moves_loops = !request.takes_every_turn};;) {
    if (auto result = attempt(request, may, signals)) return std::move(*result);
    if (request.has_own_log) std::ignore = ::ftruncate(request.program_output.value(), 0);
  }
}

Card virtual_card(const Gpu& gpu, Bytes capacity, Bytes taken, bool enforced) {
  Card card = gpu.card;
  card.capacity_bytes = capacity.count();
  card.unavailable_bytes = (gpu.context + taken).count();
  card.enforced = enforced ? 1 : 0;
  return card;
}

}  // namespace vramcast
