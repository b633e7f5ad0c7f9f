#include "simulator/what_if/abridgement.h"

#include "program/storages.h"
#include "simulator/what_if/trace_rewriter.h"

namespace vramcast {

LoadedTrace abridged(const Program& program, std::uint32_t step) {
  const pb::Trace& trace = program.trace();
  const auto end_of = [&](std::uint32_t last) {
    int event = 0;
    while (event < trace.events_size() && program.place(event).step <= last) ++event;
    return event;
  };
  const int cut = end_of(1);
  const int resumed = std::max(end_of(step - 1), cut);
  TraceRewriter out(program);
  out.copy(0, cut);
  for (int i = cut; i < resumed; ++i) {
    const pb::Event& event = trace.events(i);
    const bool lasts = event.has_allocate() && program.storages()[out.made_by(i)].freed >= resumed;
    const auto is_bound = [&](std::uint32_t id) { return out.is_alive(out.bound(StorageId{id})); };
    const bool names_what_lasts =
        event.has_role() && std::ranges::all_of(event.role().tensors().storages(), is_bound);
    if (lasts || names_what_lasts || storage_let_go(event) || event.has_external_bytes())
      out.copy(i);
  }
  const int end = end_of(step);
  for (int i = resumed; i < end; ++i) {
    if (pb::Event& copied = out.copy(i); copied.has_step_end()) copied.set_step_end(2);
  }
  return std::move(out).finish();
}

}  // namespace vramcast
