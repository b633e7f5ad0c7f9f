// The first step warms up on a side stream. After it, a pass is captured when its shapes are new,
// and replayed ever after. What leads up to a pass, such as copying its batch, stays eager.

#include "simulator/what_if/graphs/graph_modes.h"

namespace vramcast {
namespace {

using Shapes = std::vector<std::int64_t>;

class WholeGraphs {
 public:
  WholeGraphs(Change& change, GraphWriter& writer)
      : program_(change.program), out_(change.out()), writer_(writer) {}

  void run(const std::vector<Pass>& passes, bool with_optimizer) {
    writer_.take_side_stream();
    int next = 0;
    for (const Pass& pass : passes) {
      writer_.copy(next, pass.forward);
      const bool warms_up = pass.step == passes[0].step;
      next = pass.ends_step && (warms_up || with_optimizer) ? end_of_step(pass) : pass.end;
      if (warms_up) {
        writer_.begin_warm_up();
        writer_.copy(pass.forward, next);
        writer_.end_warm_up();
      } else {
        replay(pass, next);
      }
    }
    writer_.copy(next, program_.trace().events_size());
  }

  // GradScaler reads back whether the gradients are finite, and clipping may read their norm.
  [[nodiscard]] bool can_capture_update(const Pass& pass) const {
    for (int i = pass.end; i < end_of_step(pass); ++i) {
      const pb::Event& event = program_.trace().events(i);
      if (event.has_synchronize() && !event.synchronize().has_waiting_stream()) return false;
    }
    return pass.starts_step && pass.ends_step;
  }

 private:
  [[nodiscard]] int end_of_step(const Pass& pass) const {
    const auto end = std::ranges::lower_bound(program_.step_ends(), pass.backward);
    return end == program_.step_ends().end() ? pass.end : std::max(*end + 1, pass.end);
  }

  [[nodiscard]] Shapes shapes_in(const Pass& pass) const {
    Shapes all;
    for (const ModuleCall& call : program_.module_calls(pass.forward, pass.backward)) {
      if (!call.is_outermost) continue;
      const Shapes own = shapes_of(program_, call);
      all.insert(all.end(), own.begin(), own.end());
    }
    return all;
  }

  // A step's first pass writes the gradients and the others add to them, so they are two graphs.
  // One that trains other parameters is another again.
  void replay(const Pass& pass, int end) {
    const Shapes shapes = shapes_in(pass);
    const auto& events = program_.trace().events();
    const auto gradients =
        std::count_if(events.begin() + pass.backward, events.begin() + pass.end,
                      [](const pb::Event& one) { return one.role().kind() == pb::Role::GRADIENT; });
    const auto [graph, is_new] = graphs_.try_emplace({shapes, pass.starts_step, gradients});
    if (is_new) {
      std::uint32_t& pool = pools_[shapes];
      if (pool == 0) pool = out_.unused_pool();
      graph->second = capture(pass, end, pool);
    } else {
      for (int i = pass.forward; i < end; ++i) writer_.pass_over(i);
    }
    writer_.replay(graph->second);
  }

  GraphId capture(const Pass& pass, int end, std::uint32_t pool) {
    for (int i = pass.forward; i < end; ++i) {
      const pb::Event& event = program_.trace().events(i);
      if (!event.has_free()) continue;
      // A zero_grad() that comes after the forward pass must come before the capture.
      const int made = program_.allocation(StorageId{event.free()}).event;
      if (made < pass.begin && program_.place(made).phase == pb::BACKWARD) writer_.copy(i);
    }
    for (int i = pass.begin; i < pass.forward; ++i) {
      const NewStorage input = out_.bound(out_.made_by(i));
      if (out_.is_alive(input)) writer_.make_like("aten::clone", input);
    }
    const GraphId graph = writer_.begin_capture(pool);
    writer_.copy(pass.forward, end);
    for (const NewStorage output : writer_.end_capture()) writer_.pin(output);
    return graph;
  }

  const Program& program_;
  TraceRewriter& out_;
  GraphWriter& writer_;
  std::map<Shapes, std::uint32_t> pools_;
  std::map<std::tuple<Shapes, bool, std::ptrdiff_t>, GraphId> graphs_;
};

}  // namespace

bool capture_whole_passes(Change& change, GraphWriter& writer, const std::vector<Pass>& passes) {
  WholeGraphs graphs(change, writer);
  const bool with_optimizer =
      !change.scales_gradients() &&
      std::ranges::all_of(passes, [&](const Pass& one) { return graphs.can_capture_update(one); });
  graphs.run(passes, with_optimizer);
  return with_optimizer;
}

}  // namespace vramcast
