// Tensors that the program never lets go.

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "analyzer/findings/checks.h"
#include "base/text.h"
#include "simulator/step_growth.h"

namespace vramcast {
namespace {

// Made in one step, and still there when the next has ended.
std::vector<StorageId> left_over(const Analysis& analysis, int step_begin, int step_end) {
  std::vector<StorageId> left;
  for (const StorageId storage : analysis.flow.storages()) {
    const StorageFacts& tensor = analysis.flow[storage];
    if (tensor.born > step_begin && tensor.born < step_end && tensor.shape != nullptr &&
        tensor.freed > analysis.program.step_ends().back() && !tensor.is_weight() &&
        tensor.role != pb::Role::OPTIMIZER_STATE) {
      left.push_back(storage);
    }
  }
  return left;
}

std::string when_it_fails(const Analysis& analysis, Bytes growth) {
  const std::optional<Bytes> margin = analysis.prediction.margin;
  if (!margin || *margin < Bytes()) return {};
  return fmt::format(" The card is full after about {}.",
                     counted(margin->count() / growth.count(), "more step"));
}

}  // namespace

void check_growth(const Analysis& analysis, FindingList& found) {
  const Bytes growth = growth_per_step(analysis.program, analysis.playback.sizes);
  // A list of losses grows too, and does no harm.
  constexpr double kStepsAhead = 10'000;
  if (!matters(analysis, growth.times(kStepsAhead))) return;
  const std::vector<int>& ends = analysis.program.step_ends();
  const std::vector<StorageId> left = left_over(analysis, ends.end()[-3], ends.end()[-2]);
  if (left.empty()) return;
  std::vector<StorageId> held;
  std::ranges::copy_if(left, std::back_inserter(held), [&](StorageId storage) {
    return analysis.flow[storage].let_go > ends.back();
  });
  const Bytes in_graphs = total_of(analysis, left) - total_of(analysis, held);
  const bool is_graph = in_graphs > total_of(analysis, held);
  const StorageId largest = largest_of(analysis, is_graph ? left : held);
  const std::string holder =
      is_graph ? fmt::format(
                     "Autograd holds {} of it, such as {}, for a result that is kept with "
                     "its graph",
                     to_string(in_graphs), shape_of(analysis, largest))
               : fmt::format("The program keeps {} from each step", shape_of(analysis, largest));
  found.push_back(
      {"growth", growth, made_at(analysis, is_graph ? left : held).source,
       fmt::format("Memory grows by {} with every step. {}.{}", to_string(growth), holder,
                   when_it_fails(analysis, growth)),
       "Keep `.item()` or `.detach().cpu()` of what you log or collect, not the tensor."});
}

void check_model_copies(const Analysis& analysis, FindingList& found) {
  const Dataflow& flow = analysis.flow;
  const pb::Trace& trace = analysis.program.trace();
  std::set<std::int64_t> sizes;
  std::int64_t parameters = 0;
  int first_use = trace.events_size();
  for (const StorageId storage : flow.storages()) {
    const StorageFacts& tensor = flow[storage];
    if (tensor.role == pb::Role::BATCH_INPUT) first_use = std::min(first_use, tensor.last_use);
    if (!tensor.is_weight() || tensor.shape == nullptr) continue;
    sizes.insert(element_count(*tensor.shape));
    parameters += element_count(*tensor.shape);
  }
  // What only the first step touches may have been copied during it.
  const std::vector<int>& ends = analysis.program.step_ends();
  const int idle_from = ends.size() >= 2 ? ends.front() : first_use;
  std::vector<StorageId> copies;
  std::int64_t elements = 0;
  for (const StorageId storage : flow.storages()) {
    const StorageFacts& tensor = flow[storage];
    const bool is_idle =
        !tensor.role && tensor.born < idle_from && tensor.last_use < idle_from &&
        tensor.freed > std::max(analysis.peak_event(), ends.empty() ? 0 : ends.back()) &&
        analysis.categories.of(storage) == Category::kOther;
    if (!is_idle || tensor.shape == nullptr || !sizes.contains(element_count(*tensor.shape)))
      continue;
    copies.push_back(storage);
    elements += element_count(*tensor.shape);
  }
  const Bytes bytes = total_of(analysis, copies);
  if (2 * elements < parameters || !matters(analysis, bytes)) return;
  Finding finding = {"unused-copy", bytes, made_at(analysis, copies).source,
                     fmt::format("A copy of the model's weights takes {}, and nothing uses it in "
                                 "the traced steps.",
                                 to_string(bytes)),
                     "Delete it, or keep it on the CPU until it is needed. Load checkpoints with "
                     "`map_location=\"cpu\"`."};
  for (const StorageId storage : copies) {
    const int made = analysis.program.call(flow.maker(storage)).end_event;
    finding.frees.push_back(
        {storage, std::max({made, flow[storage].born, flow[storage].last_use})});
  }
  found.push_back(std::move(finding));
}

}  // namespace vramcast
