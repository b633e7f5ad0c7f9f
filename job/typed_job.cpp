#include "job/typed_job.h"

#include <algorithm>

#include "base/input_error.h"
#include "base/limits.h"
#include "job/plan_file.h"
#include "job/values.h"

namespace vramcast {
namespace {

void check_together(const Job& job) {
  const Changes& changes = job.changes;
  if (!changes.plan.model.empty() && !changes.checkpoint.empty()) refuse_plan_among_others();
  if (job.sizes.batch && job.sizes.global_batch) {
    throw InputError("give --bs or --global-batch, not both");
  }
  if (changes.parallel && !changes.world && !job.recipe.devices) {
    throw InputError("--parallel needs the number of GPUs; add --world N");
  }
  if (changes.parallel == Parallelism::kDataParallel) {
    parse_count(std::to_string(changes.gpus()), "--world", kMostDevices);
  }
}

Job read_options(const TypedOptions& typed, Recipe recipe) {
  Job job = {std::move(recipe)};
  for (const JobOption& option : job_options()) {
    const auto uses = typed.find(option.name);
    if (uses != typed.end()) read_option(option, uses->second, job);
  }
  return job;
}

}  // namespace

void read_option(const JobOption& option, const std::vector<std::string>& uses, Job& job) {
  for (const std::string& use : uses) {
    if (option.names_plan != nullptr && option.names_plan(use)) {
      add_plan(read_plan(use), job.changes);
    } else {
      option.field.read(job, use, option.flag());
    }
  }
}

Job read_job(const TypedOptions& typed, Recipe recipe) {
  Job job = read_options(typed, std::move(recipe));
  check_together(job);
  return job;
}

std::vector<Job> read_jobs(const TypedOptions& typed, Recipe recipe) {
  TypedOptions shared = typed;
  std::erase_if(shared, [](const auto& one) { return find_option(one.first)->swept != nullptr; });
  std::vector<Job> jobs = {read_options(shared, std::move(recipe))};
  for (const JobOption& option : job_options()) {
    const auto uses = typed.find(option.name);
    if (option.swept == nullptr || uses == typed.end()) continue;
    const std::vector<std::string> values = option.swept(uses->second, option.flag());
    if (std::ssize(jobs) * std::ssize(values) > kMostConfigurations) {
      throw InputError("a sweep is limited to {} configurations", kMostConfigurations);
    }
    std::vector<Job> longer;
    for (const Job& job : jobs) {
      for (const std::string& value : values)
        read_option(option, {value}, longer.emplace_back(job));
    }
    jobs = std::move(longer);
  }
  std::ranges::for_each(jobs, check_together);
  return jobs;
}

}  // namespace vramcast
