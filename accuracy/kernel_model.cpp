// The product's own model of kernels, for kernel_model.py to fit. A case is some work on some card.

#include <map>

#include "importers/open_recording.h"
#include "simulator/timing/kernel_time.h"
#include "simulator/timing/work_reader.h"

namespace vramcast {
namespace {

enum class Grouping { kStep, kModuleCall, kMeasuredTask };

struct Case {
  std::vector<Work> works;
  double kernels = 0;
  double measured = 0;
  bool has_gaps = false;  // between its kernels, in what was measured
  const Gpu* gpu = nullptr;
};

struct Cases {
  std::vector<Case> found;  // in the last trace
  std::vector<Case> taken;
};

Cases& cases() {
  static Cases all;
  return all;
}

std::vector<Case> cases_in(const Program& program, Grouping grouping) {
  const StepWindow whole = {.end = program.trace().events_size()};
  const StepProgram lowered = step_program(
      program, grouping == Grouping::kModuleCall ? whole : step_window(program).value());
  WorkReader work_of(program, {});
  std::map<size_t, Case> by_group;
  for (size_t i = 0; i < lowered.tasks.size(); ++i) {
    const Task& task = lowered.tasks[i];
    const Work work = work_of(task);
    const size_t module = program.call(task.call).place.module;
    if (task.kind != Task::Kind::kKernel || std::holds_alternative<std::monostate>(work)) continue;
    if (grouping == Grouping::kModuleCall && module == 0) continue;
    if (grouping == Grouping::kMeasuredTask && !task.measured) continue;
    Case& found = by_group[std::array<size_t, 3>{0, module, i}.at(static_cast<size_t>(grouping))];
    found.has_gaps = grouping == Grouping::kStep;
    found.works.push_back(work);
    found.kernels += static_cast<double>(task.kernels);
    found.measured += task.measured.value_or(0);
  }
  std::vector<Case> list;
  list.reserve(by_group.size());
  for (auto& [group, found] : by_group) list.push_back(std::move(found));
  return list;
}

}  // namespace
}  // namespace vramcast

extern "C" {

// Returns how many cases the trace has.
size_t find_cases(const char* path, int grouping) {
  const vramcast::LoadedTrace trace = vramcast::open_recording(path);
  return (vramcast::cases().found =
              cases_in(vramcast::Program(*trace), static_cast<vramcast::Grouping>(grouping)))
      .size();
}

double measured_seconds(size_t found) { return vramcast::cases().found.at(found).measured; }

void take_case(size_t found, const char* gpu) {
  auto& [all, taken] = vramcast::cases();
  taken.emplace_back(all.at(found)).gpu = &vramcast::find_gpu(gpu);
}

// Writes the time of each case that was taken.
void predict_cases(const char* toml, double* seconds) {
  const vramcast::KernelConstants constants = vramcast::parse_kernel_constants(toml);
  for (const vramcast::Case& one : vramcast::cases().taken) {
    const vramcast::KernelTimer timer(*one.gpu, constants);
    vramcast::KernelTime sum = {.launches = 0};
    for (const vramcast::Work& work : one.works) sum += timer(work);
    const double kernels = std::max(one.kernels, sum.launches);
    *seconds++ = sum.total() + (kernels - sum.launches) * constants.shortest_kernel +
                 (one.has_gaps ? kernels * constants.kernel_gap : 0);
  }
}

}  // extern "C"
