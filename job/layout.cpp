#include "job/layout.h"

#include <algorithm>

#include "base/input_error.h"
#include "base/limits.h"
#include "job/recipe.h"

namespace vramcast {

Layout::Layout(const pb::Recipe& recipe)
    : tensor_parts(traced_change(recipe, "tp").tensor_parts.value_or(1)),
      stages(traced_change(recipe, "pp").stages.value_or(1)),
      world(std::max(recipe.world(), 1)) {}

std::vector<std::int32_t> Layout::ranks_to_run() const {
  std::vector<std::int32_t> ranks;
  for (const std::int64_t stage : {std::int64_t{0}, std::int64_t{1}, stages - 1}) {
    const auto rank = static_cast<std::int32_t>(stage * (world / stages));
    if (stage < stages && std::ranges::count(ranks, rank) == 0) ranks.push_back(rank);
  }
  return ranks;
}

void check_layout(const pb::Recipe& recipe) {
  const Layout layout(recipe);
  if (layout.ranks_of_replica() > 1 && !recipe.workload().starts_with("hf:")) {
    throw InputError("--tp and --pp are for hf: workloads");
  }
  if (layout.world % layout.ranks_of_replica() != 0) {
    throw InputError("--world must be a multiple of --tp times --pp, which is {}",
                     layout.ranks_of_replica());
  }
  if (recipe.rank() < 0 || recipe.nodes() < 0 || recipe.nodes() > kLargestWorld) {
    throw InputError("--rank and --nodes are limited to {}", kLargestWorld);
  }
  // A command's launcher may say how many ranks there are.
  if (recipe.world() == 0 && recipe.workload().empty()) return;
  if (recipe.rank() >= layout.world) {
    throw InputError("there is no --rank {} among {}; they count from 0, and --world says how many",
                     recipe.rank(), layout.world);
  }
  if (recipe.nodes() > layout.world) {
    throw InputError("--nodes {} is more than the {} of --world", recipe.nodes(), layout.world);
  }
}

std::int64_t first_batch(const Job& job, const pb::Recipe& recipe) {
  const std::int64_t batch = job.sizes.batch.value_or(job.sizes.global_batch.value_or(0));
  if (!job.sizes.global_batch || recipe.workload().empty()) return batch;
  const Layout layout(recipe);
  // Without --accumulate, a pipeline's --bs is one of as many micro-batches as it has stages.
  const std::int64_t shares =
      layout.world / layout.ranks_of_replica() * (job.changes.accumulate ? 1 : layout.stages);
  if (batch % shares != 0) {
    throw InputError("--global-batch {} cannot be shared out evenly; it must be a multiple of {}",
                     batch, shares);
  }
  return batch / shares;
}

}  // namespace vramcast
