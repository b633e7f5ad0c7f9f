#include "simulator/timing/step_timer.h"

#include <fmt/core.h>

#include <cmath>

#include "base/text.h"
#include "simulator/rules.h"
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

// A profile gives no clocks. Its card is taken for a listed one of the same chip, if there is one.
Gpu measured_on(const pb::Device& device) {
  Gpu gpu = gpu_of(device);
  const auto twin = std::ranges::find_if(gpu_catalogue(), [&](const Gpu& one) {
    return one.card.compute_capability == device.compute_capability() &&
           one.card.multiprocessors == device.multiprocessors();
  });
  if (has_rates(gpu) || twin == gpu_catalogue().end()) return gpu;
  gpu.card = twin->card;
  gpu.rates = twin->rates;
  return gpu;
}

// What lies in host memory is taken to be touched as often as the rest, over the link.
Gpu as_set_up(const Prediction& prediction) {
  Gpu gpu = *prediction.scenario.gpu;
  gpu.rates.peer_link = prediction.scenario.link.value_or(gpu.rates.peer_link);
  if (prediction.spilled > Bytes() && has_rates(gpu)) {
    const double share = std::min(static_cast<double>(prediction.spilled.count()) /
                                      static_cast<double>(prediction.peaks.taken.count() + 1),
                                  1.0);
    gpu.rates.memory = 1 / ((1 - share) / gpu.rates.memory + share / gpu.rates.host_link);
  }
  return gpu;
}

StepTime shared_out(const Timeline& line, double repeats) {
  const KernelTime& kernels = line.kernels;
  const double waiting = std::max(line.step - kernels.compute - kernels.memory, 0.0);
  // The GPU would wait this long for the host even if its links took no time.
  const double for_host = std::max(line.host - kernels.compute - kernels.memory, kernels.overhead);
  const double for_links = std::clamp(waiting - for_host, 0.0, line.collectives + kernels.link);
  StepTime time = {.step = line.step * repeats,
                   .compute = kernels.compute * repeats,
                   .memory = kernels.memory * repeats,
                   .launches = (waiting - for_links) * repeats,
                   .communication = for_links * repeats,
                   .host = line.host * repeats,
                   .collectives = line.collectives * repeats};
  // While the host is the slower of the two, no faster kernel shortens the step.
  const bool host_paces = line.host > std::max(kernels.total(), line.collectives);
  const std::array parts = {time.compute, time.memory, host_paces ? time.step : time.launches,
                            time.communication};
  time.bound = static_cast<Bound>(std::ranges::max_element(parts) - parts.begin());
  return time;
}

}  // namespace

StepTimer::TaskTimes StepTimer::time_tasks(const Gpu& gpu, JobSize size) const {
  const KernelTimer timer(gpu);
  const KernelTimer traced_timer(traced_gpu_);
  const std::int64_t traced_world = std::max(tree_.trace().provenance().world(), 1);
  WorkReader work_of(tree_, size);
  WorkReader traced_work_of(tree_, {.world = traced_world});
  TaskTimes tasks;
  tasks.times.reserve(program_.tasks.size());
  for (const Task& task : program_.tasks) {
    const Work work = has_rates(gpu) ? work_of(task) : Work();
    const bool is_known = !std::holds_alternative<std::monostate>(work);
    if (!task.measured || (changes_.changes_kernels && is_known)) {
      tasks.unknown += is_known ? 0 : 1;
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
  return tasks;
}

// A built-in workload's batch is already the whole of what it accumulates.
double StepTimer::samples_in_step(std::int64_t batch, std::int64_t world) const {
  const bool is_command = tree_.trace().provenance().recipe().workload().empty();
  const std::int64_t batches =
      is_command ? std::max<std::int64_t>(program_.window.batches / changes_.accumulated, 1) : 1;
  return static_cast<double>(batch) * static_cast<double>(batches) * static_cast<double>(world);
}

void StepTimer::add_time(const BatchAnalysis* growth, double batch_ratio, Prediction& prediction) {
  std::call_once(lowered_, [&] {
    if (const auto window = step_window(tree_)) program_ = step_program(tree_, *window);
    if (std::ranges::none_of(program_.tasks,
                             [](const Task& one) { return one.measured.has_value(); }))
      return;
    traced_gpu_ = measured_on(tree_.trace().provenance().device());
  });
  if (program_.tasks.size() == program_.input_copies.size()) return;
  const Gpu gpu = as_set_up(prediction);
  const std::int64_t world =
      changes_.world.value_or(std::max(tree_.trace().provenance().world(), 1));
  const TaskTimes tasks = time_tasks(gpu, {growth, batch_ratio, world});
  // Times that were measured on an unknown card hold for that card alone.
  if (tasks.measured == 0 ? !has_rates(gpu) : has_rates(gpu) && !has_rates(traced_gpu_)) return;

  StepTime time = shared_out(run_timeline(program_, tasks.times), program_.window.repeats);
  if (!std::isfinite(time.step) || time.step <= 0) return;
  for (const size_t task : program_.input_copies) time.input += tasks.times[task].total();
  time.samples = samples_in_step(prediction.scenario.batch, world);
  // The host's speed is not the card's, and differs far more between machines.
  const double factor = rules().step_time_factor;
  time.low = time.step / (time.bound == Bound::kLaunches ? rules().host_time_factor : factor);
  if (tasks.unknown == 0 && prediction.spilled == Bytes()) {
    time.high = std::max(time.step * factor, time.host * rules().host_time_factor);
  }
  prediction.time = time;
  explain(tasks, gpu, prediction);
}

void StepTimer::explain(const TaskTimes& tasks, const Gpu& gpu, Prediction& prediction) const {
  std::vector<std::string> parts = {
      tasks.measured == 0
          ? "kernel times are modelled from the card's rates"
          : fmt::format("kernel times are {} on the {}",
                        gpu.id == traced_gpu_.id ? "those measured" : "scaled from those measured",
                        traced_gpu_.id.empty() ? "recorded card" : traced_gpu_.id),
      "the host is a typical one, and the data loader keeps ahead"};
  if (!program_.window.has_optimizer) parts.emplace_back("the last pass stands for a step");
  if (program_.window.is_first) parts.emplace_back("only the first step was traced");
  prediction.assumptions.push_back({"step-time", joined(parts, "; ")});
  if (tasks.unknown > 0) {
    prediction.assumptions.push_back(
        {"untimed-kernels",
         fmt::format("the trace does not show the operands of {}, such as compiled ones, so the "
                     "step takes longer than shown",
                     counted(tasks.unknown, "kernel"))});
  }
  if (prediction.time && prediction.time->collectives > 0 && has_rates(gpu)) {
    prediction.assumptions.push_back(
        {"link",
         fmt::format("GPUs exchange {:g} GB/s each way{}", gpu.rates.peer_link / 1e9,
                     prediction.scenario.link
                         ? ""
                         : ", as this card does within one machine; --link states another")});
  }
}

}  // namespace vramcast
