#include "simulator/timing/step_timer.h"

#include <fmt/core.h>

#include <cmath>
#include <map>

#include "base/text.h"
#include "simulator/cluster.h"
#include "simulator/rules.h"
#include "simulator/timing/foreign_work.h"
#include "simulator/timing/step_inputs.h"
#include "simulator/traced_gpu.h"

namespace vramcast {
namespace {

bool has_rates(const Gpu& gpu) { return gpu.rates.fp32 > 0 && gpu.rates.memory > 0; }

// A kernel whose operands are not known still shows by its name whether it is a product.
std::optional<Math> math_in_name(std::string_view kernel) {
  const std::string name = lower_case(kernel);
  const auto has = [&](std::initializer_list<const char*> parts) {
    return std::ranges::any_of(
        parts, [&](const char* one) { return name.find(one) != std::string::npos; });
  };
  if (!has({"gemm", "cutlass", "xmma", "scudnn", "cudnn_128", "cudnn_256", "grad_", "convolve",
            "fmha", "flash", "nvjet"})) {
    return std::nullopt;
  }
  if (has({"bf16", "bfloat16"})) return Math::kBf16;
  if (has({"f16", "fp16", "half", "h884", "h1688", "nvjet"})) return Math::kFp16;
  return has({"tf32", "tensorop"}) ? Math::kTf32 : Math::kFp32;
}

// A measured task, of unknown work, on another card.
KernelTime scaled_by_name(const Task& task, const Gpu& from, const Gpu& to) {
  const double measured = task.measured.value_or(0);
  const auto kernels = static_cast<double>(task.kernels);
  KernelTime time = {.overhead = std::min(measured, kernels * kernel_constants().shortest_kernel)};
  const double rest = measured - time.overhead;
  const auto scaled = [&](double before, double after) {
    return has_rates(from) && has_rates(to) ? rest * before / after : rest;
  };
  if (task.kind == Task::Kind::kHostCopy) {
    time.link = scaled(from.rates.host_link, to.rates.host_link);
  } else if (task.kind != Task::Kind::kKernel) {
    time.link = scaled(from.rates.peer_link, to.rates.peer_link);
  } else if (const std::optional<Math> math = math_in_name(task.kernel)) {
    time.compute = scaled(KernelTimer(from).peak(*math), KernelTimer(to).peak(*math));
  } else {
    time.memory = scaled(from.rates.memory, to.rates.memory);
  }
  return time;
}

// An operator's later kernels have their work counted with its first.
KernelTime modelled(const KernelTimer& timer, const Work& work, const Task& task) {
  KernelTime time = timer(work);
  const double more = std::max(static_cast<double>(task.kernels) - time.launches, 0.0);
  time.overhead += more * kernel_constants().shortest_kernel;
  return time;
}

// The card as it was, whatever the user's catalogue now says of it. A profile gives no clocks, so
// its card is taken for a listed one of the same chip, if there is one.
Gpu measured_on(const pb::Device& device) {
  const std::vector<Gpu>& listed = built_in_gpus();
  if (const auto own = std::ranges::find(listed, device.gpu(), &Gpu::id); own != listed.end())
    return *own;
  Gpu gpu = gpu_of(device);
  const auto twin = std::ranges::find_if(listed, [&](const Gpu& one) {
    return one.card.compute_capability == device.compute_capability() &&
           one.card.multiprocessors == device.multiprocessors();
  });
  if (has_rates(gpu) || twin == listed.end()) return gpu;
  gpu.card = twin->card;
  gpu.rates = twin->rates;
  return gpu;
}

// In seconds, by a profile's own clock; 0 for any other trace.
double recorded_length(const pb::Trace& trace, const StepWindow& window) {
  std::int64_t first = 0;
  std::int64_t last = 0;
  for (int i = window.begin; i < window.end; ++i) {
    if (!trace.events(i).has_clock()) continue;
    last = trace.events(i).clock();
    if (first == 0) first = last;
  }
  return (static_cast<double>(last) - static_cast<double>(first)) / 1e9;
}

// What lies in host memory is taken to be touched as often as the rest, over the link.
Gpu as_set_up(const Scenario& scenario, double spilled) {
  Gpu gpu = *scenario.gpu;
  gpu.rates.peer_link = scenario.link.value_or(gpu.rates.peer_link);
  if (spilled > 0 && has_rates(gpu)) {
    gpu.rates.memory = 1 / ((1 - spilled) / gpu.rates.memory + spilled / gpu.rates.host_link);
  }
  return gpu;
}

std::string links_text(const Links& links, std::int64_t world) {
  if (links.stated) return fmt::format("GPUs exchange {:g} GB/s each way", *links.stated / 1e9);
  const std::int64_t each = links.machines.ranks_on_each;
  const char* kind = links.has_peer_access ? "PCI Express" : "PCI Express, through the host";
  const std::string within =
      fmt::format("GPUs in a machine exchange up to {:g} GB/s each way, over {}", links.rate / 1e9,
                  links.machines.has_nvlink ? "NVLink" : kind);
  if (world <= each) return within + "; --link or --nodes states otherwise";
  return fmt::format("{}, and {} machines {:g} GB/s each; --nodes and --network state otherwise",
                     within, (world + each - 1) / each, links.network / 1e9);
}

// Communication costs what the step would gain from links that took no time.
StepTime shared_out(const StepProgram& lowered, std::vector<KernelTime> times,
                    std::int64_t more_batches) {
  const Timeline line = run_timeline(lowered, times, more_batches);
  const KernelTime& kernels = line.kernels;
  const double waiting = std::max(line.step - kernels.compute - kernels.memory, 0.0);
  double for_links = std::min(kernels.link, waiting);
  if (line.collectives > 0) {
    for (KernelTime& one : times) one.link = 0;
    for_links =
        std::clamp(line.step - run_timeline(lowered, times, more_batches).step, 0.0, waiting);
  }
  StepTime time = {.step = line.step,
                   .compute = kernels.compute,
                   .memory = kernels.memory,
                   .launches = waiting - for_links,
                   .communication = for_links,
                   .host = line.host,
                   .collectives = line.collectives};
  // While the host is the slower of the two, no faster kernel shortens the step.
  const bool host_paces = line.host > std::max(kernels.total(), line.collectives);
  const std::array parts = {time.compute, time.memory, host_paces ? time.step : time.launches,
                            time.communication};
  time.bound = static_cast<Bound>(std::ranges::max_element(parts) - parts.begin());
  return time;
}

}  // namespace

StepTimer::TaskTimes StepTimer::time_tasks(const Gpu& gpu, const Links& links, JobSize size) const {
  const std::int64_t traced_world = std::max(program_.trace().provenance().world(), 1);
  KernelTimer timer(gpu);
  timer.connect(links);
  KernelTimer traced_timer(traced_gpu_);
  traced_timer.connect(links_for(traced_gpu_, {}, traced_world));
  WorkReader work_of(program_, size);
  WorkReader traced_work_of(program_, {.world = traced_world});
  TaskTimes tasks;
  tasks.times.reserve(lowered_.tasks.size());
  std::vector<double> arithmetic;
  for (const Task& task : lowered_.tasks) {
    const Work work = has_rates(gpu) ? work_of(task) : Work();
    const bool is_known = !std::holds_alternative<std::monostate>(work);
    if (const auto* product = std::get_if<ProductWork>(&work)) {
      arithmetic.push_back(2 * product->count * product->m * product->n * product->k *
                           product->turns / timer.nominal(product->math));
    } else {
      arithmetic.push_back(0);
    }
    if (!task.measured || (changes_.changes_kernels && is_known)) {
      tasks.unknown += is_known || is_slight(task.kernel, task.first) ? 0 : 1;
      tasks.times.push_back(modelled(timer, work, task));
      continue;
    }
    ++tasks.measured;
    if (!is_known || !has_rates(traced_gpu_)) {
      tasks.times.push_back(scaled_by_name(task, traced_gpu_, gpu).times(size.batch_ratio));
      continue;
    }
    const double expected = modelled(traced_timer, traced_work_of(task), task).total();
    KernelTime& time =
        tasks.times.emplace_back(modelled(timer, work, task).times(*task.measured / expected));
    time.launches = 1;  // the trace has each of them
  }
  std::map<std::int32_t, double> by_device;
  for (const Command& command : lowered_.commands) {
    if (command.kind != Command::Kind::kLaunch) continue;
    double& sum = by_device[command.device];
    sum += arithmetic[command.task] / static_cast<double>(lowered_.tasks[command.task].kernels);
    tasks.at_peak_rate = std::max(tasks.at_peak_rate, sum);
  }
  return tasks;
}

Links StepTimer::links_for(const Gpu& gpu, const Scenario& scenario, std::int64_t world) const {
  const pb::Provenance& traced = program_.trace().provenance();
  std::optional<double> network = scenario.network;
  if (!network && traced.recipe().network() > 0) network = traced.recipe().network();
  Links links = links_of(gpu, machines_of(gpu, scenario.nodes, traced, world), network);
  links.stated = scenario.link;
  return links;
}

std::int64_t StepTimer::traced_passes() const {
  constexpr std::int64_t kMostPasses = std::int64_t{1}
                                       << 32;  // so that parts of them can be counted
  const StepWindow& window = lowered_.window;
  return std::min(changes_.traced_passes.value_or(window.batches + window.left_out), kMostPasses);
}

void StepTimer::lower_step() {
  std::call_once(lowering_, [&] {
    if (const auto window = step_window(program_)) lowered_ = step_program(program_, *window);
    if (std::ranges::none_of(lowered_.tasks,
                             [](const Task& one) { return one.measured.has_value(); }))
      return;
    traced_gpu_ = measured_on(program_.trace().provenance().device());
  });
}

std::vector<double> StepTimer::seconds_by_call(const Gpu& gpu, JobSize size) {
  lower_step();
  if (lowered_.tasks.empty() || !has_rates(gpu)) return {};
  std::vector<double> seconds(program_.calls().size());
  const TaskTimes tasks = time_tasks(gpu, links_for(gpu, {}, size.world), size);
  for (size_t i = 0; i < tasks.times.size(); ++i) {
    seconds[static_cast<size_t>(lowered_.tasks[i].call)] += tasks.times[i].total();
  }
  return seconds;
}

TimedStep StepTimer::time_step(const Scenario& scenario, JobSize size, double spilled) {
  lower_step();
  if (lowered_.tasks.size() == lowered_.input_copies.size()) return {};
  const Gpu gpu = as_set_up(scenario, spilled);
  const Links links = links_for(*scenario.gpu, scenario, size.world);
  const TaskTimes tasks = time_tasks(gpu, links, size);
  // Times that were measured on an unknown card hold for that card alone.
  if (tasks.measured == 0 ? !has_rates(gpu) : has_rates(gpu) && !has_rates(traced_gpu_)) return {};

  const std::int64_t written = lowered_.window.batches;
  const std::int64_t more =
      std::max<std::int64_t>(traced_passes() * changes_.accumulated - written, 0);
  StepTime time = shared_out(lowered_, tasks.times, more);
  if (!std::isfinite(time.step) || time.step <= 0) return {};
  for (const size_t task : lowered_.input_copies) time.input += tasks.times[task].total();
  time.input *= static_cast<double>(written + more) / static_cast<double>(written);
  const StepInputs inputs = step_inputs(program_, lowered_.window, size,
                                        {scenario.batch, traced_passes(), written + more});
  time.samples = inputs.samples;
  time.tokens = inputs.tokens;
  time.passes = static_cast<double>(written + more);
  time.at_peak_rate = tasks.at_peak_rate * time.passes / static_cast<double>(written);
  time.has_rate = tasks.unknown == 0;
  // The host's speed is not the card's, and differs far more between machines.
  const double factor = rules().step_time_factor;
  time.low = time.step / (time.bound == Bound::kLaunches ? rules().host_time_factor : factor);
  if (tasks.unknown == 0 && spilled == 0) {
    time.high = std::max(time.step * factor, time.host * rules().host_time_factor);
  }
  // A profile shows what else the host spent time on, such as waiting for data or for other ranks.
  const double recorded = recorded_length(program_.trace(), lowered_.window);
  if (time.high) time.high = std::max(*time.high, recorded);
  TimedStep timed = {time};
  explain(tasks, links, scenario, timed);
  return timed;
}

void StepTimer::explain(const TaskTimes& tasks, const Links& links, const Scenario& scenario,
                        TimedStep& timed) const {
  const Gpu& gpu = *scenario.gpu;
  const bool is_as_traced = gpu.id == traced_gpu_.id && !gpu.is_users &&
                            scenario.batch == program_.trace().provenance().batch();
  std::vector<std::string> parts = {
      tasks.measured == 0
          ? "kernel times are modelled from the card's rates"
          : fmt::format("kernel times are {} on the {}",
                        is_as_traced ? "those measured" : "scaled from those measured",
                        traced_gpu_.id.empty() ? "recorded card" : traced_gpu_.id),
      "the host is a typical one, and the data loader keeps ahead"};
  if (!lowered_.window.has_optimizer) parts.emplace_back("one pass stands for a step");
  if (const double recorded = recorded_length(program_.trace(), lowered_.window); recorded > 0) {
    parts.push_back(fmt::format("under the profiler the host took {:.1f} ms", recorded * 1e3));
  }
  if (lowered_.window.is_first) parts.emplace_back("only the first step was traced");
  timed.doubts.push_back({DoubtId::kStepTime, joined(parts, "; "), ErrorBound::moves_nothing()});
  if (tasks.unknown > 0) {
    timed.doubts.push_back({DoubtId::kUntimedKernels,
                            fmt::format("the trace does not show the work of {}, so the step takes "
                                        "longer than shown, and no rate is given",
                                        counted(tasks.unknown, "kernel")),
                            ErrorBound::moves_nothing()});
  }
  if (timed.time && timed.time->collectives > 0 && has_rates(gpu)) {
    const std::int64_t world = changes_.world.value_or(program_.trace().provenance().world());
    timed.doubts.push_back({DoubtId::kLink, links_text(links, world), ErrorBound::moves_nothing()});
  }
}

}  // namespace vramcast
