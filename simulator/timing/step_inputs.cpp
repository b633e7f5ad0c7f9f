#include "simulator/timing/step_inputs.h"

#include <algorithm>
#include <cmath>

#include "proto/batch_parts.h"

namespace vramcast {
namespace {

// Ranks that add up the results of a layer have one batch between them.
std::int64_t ranks_of_a_layer(const Program& program, const StepWindow& window) {
  constexpr std::int64_t kLeastBytes = 16 * 1024;  // more than a norm's statistics, or a loss
  const auto& modules = program.trace().modules();
  // Under DDP, all the ranks together are never one replica.
  const bool has_replicas = std::ranges::find(modules, "DistributedDataParallel",
                                              &pb::Module::class_name) != modules.end();
  std::int64_t most = 1;
  for (const int event : program.events_of(pb::Event::kKernel, 0, window.end)) {
    const pb::Kernel::Collective& sent = program.trace().events(event).kernel().collective();
    const Place& place = program.place(event);
    if (sent.reduces() && sent.bytes() > kLeastBytes && place.phase == pb::FORWARD &&
        place.module != 0 &&
        !(has_replicas && sent.ranks() == program.trace().provenance().world())) {
      most = std::max<std::int64_t>(most, sent.ranks());
    }
  }
  return most;
}

// What the first model that is called was given, over so many calls.
struct Given {
  double calls = 0, rows = 0, tokens = 0;
};

Given given_in(const Program& program, int begin, int end) {
  Given given;
  std::uint32_t model = 0;
  for (const ModuleCall& call : program.module_calls(begin, end)) {
    if (!call.is_outermost || call.phase != pb::FORWARD || (model != 0 && call.module != model))
      continue;
    const std::vector<TensorUse> inputs = program.tensors(*call.arguments);
    if (inputs.empty() || inputs[0].tensor->sizes().empty()) continue;
    const pb::Tensor& first = *inputs[0].tensor;
    const std::string& type = entry(program.trace().strings(), first.type());
    model = call.module;
    given.calls += 1;
    given.rows += static_cast<double>(first.sizes(0));
    if (type == "Long" || type == "Int") given.tokens += static_cast<double>(element_count(first));
  }
  return given;
}

}  // namespace

StepInputs step_inputs(const Program& program, const StepWindow& window, const JobSize& size,
                       const StepSize& step) {
  const pb::Provenance& traced = program.trace().provenance();
  const std::int64_t stages = program.trace().ranks().stages();
  const double replicas = std::max(
      static_cast<double>(size.world) / static_cast<double>(std::max<std::int64_t>(stages, 1) *
                                                            ranks_of_a_layer(program, window)),
      1.0);
  // A step that is replayed from a graph calls no module, and is like the one that was captured.
  Given given = given_in(program, window.begin, window.end);
  auto written = static_cast<double>(window.batches);
  if (given.calls == 0) {
    given = given_in(program, 0, window.end);
    written = std::max(given.calls, 1.0);
  }
  // DataParallel's own call has the batch of all its devices.
  const double times = static_cast<double>(step.passes) / written * size.batch_ratio *
                       (traced.world() > 0 ? replicas : 1);
  StepInputs inputs = {.tokens = given.tokens * times};
  const auto batch = static_cast<double>(step.batch);
  if (stages > 0) {
    inputs.samples = given.rows * times;
  } else if (!traced.recipe().workload().empty()) {
    inputs.samples = batch * replicas;
  } else {
    // A loop may cut its batch into passes itself.
    const auto part = static_cast<double>(part_of_batch(traced));
    const double rows = given.rows * static_cast<double>(step.traced_passes) / written;
    const bool is_cut =
        given.calls > 1 && given.rows < given.calls * part && std::fmod(rows, part) == 0;
    // The batch of a run with --accumulate or --global-batch is already the whole of its parts.
    inputs.samples =
        batch * (is_cut ? rows / part : static_cast<double>(step.traced_passes)) /
        static_cast<double>(batch_parts(traced)) *
        (traced.recipe().is_batch_global() ? static_cast<double>(size.world) : replicas);
  }
  return inputs;
}

}  // namespace vramcast
