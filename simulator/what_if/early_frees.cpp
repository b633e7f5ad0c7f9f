#include <algorithm>

#include "simulator/what_if/change.h"

namespace vramcast {

bool free_early(Change& change) {
  std::vector<EarlyFree> frees = change.asked.early_frees;
  if (frees.empty()) return false;
  std::ranges::stable_sort(frees, {}, &EarlyFree::event);
  TraceRewriter& out = change.out();
  auto next = frees.begin();
  for (int i = 0; i < change.program.trace().events_size(); ++i) {
    // What is gone cannot be saved any more.
    const auto& saved = change.program.trace().events(i).saved().tensor().storages();
    const bool is_gone =
        !saved.empty() && saved[0] != 0 && !out.is_alive(out.bound(StorageId{saved[0]}));
    if (!is_gone) out.copy(i);
    for (; next != frees.end() && next->event == i; ++next) out.free(out.bound(next->storage));
  }
  change.notes.notes.push_back(
      {{DoubtId::kFixed, "tensors that are of no further use are freed at once",
        ErrorBound::moves_nothing()}});
  return true;
}

}  // namespace vramcast
