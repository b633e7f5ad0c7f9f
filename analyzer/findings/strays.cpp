// What every rank puts on the first GPU by mistake.

#include <fmt/core.h>

#include "analyzer/findings/checks.h"
#include "base/text.h"
#include "simulator/cluster.h"

namespace vramcast {

void check_strays(const Analysis& analysis, FindingList& found) {
  const pb::Trace& trace = analysis.program.trace();
  const pb::Ranks::Strays strays =
      strays_in(analysis.scenario, trace.provenance(), trace.ranks().strays());
  if (strays.processes() == 0) return;
  const Bytes contexts = analysis.scenario.context().times(strays.processes());
  found.push_back(
      {.id = "first-gpu",
       .bytes = Bytes(strays.bytes()) + contexts,
       .source = strays.source(),
       .text = fmt::format("Beside its own GPU, each of {} uses cuda:0. Together they keep {} of "
                           "cache and tensors there, and {} of contexts.",
                           counted(strays.processes(), "other rank"),
                           to_string(Bytes(strays.bytes())), to_string(contexts)),
       .remedy = "Call `torch.cuda.set_device(local_rank)` first, and load checkpoints with "
                 "`map_location=\"cpu\"`."});
}

}  // namespace vramcast
