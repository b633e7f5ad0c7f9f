// A model's forward and backward passes are captured apart, when it is first called with new
// shapes. The loss, the storing of gradients and the optimizer stay eager.

#include "program/gradient_edges.h"
#include "simulator/what_if/graphs/graph_modes.h"
#include "simulator/what_if/graphs/model_work.h"

namespace vramcast {
namespace {

constexpr int kWarmUps = 3;  // make_graphed_callables's default

struct Graphed {
  GraphId forward{}, backward{};
  std::vector<NewStorage> results;  // as ModelWork's
};

// What make_graphed_callables does.
class Capture {
 public:
  Capture(const Program& program, TraceRewriter& out, GraphWriter& writer, const ModelWork& work)
      : program_(program), out_(out), writer_(writer), work_(work) {}

  Graphed run() {
    for (const std::uint32_t input : work_.call.arguments->storages()) {
      writer_.make_like("aten::clone", out_.bound(StorageId{input}));
    }
    Storages outputs;
    Storages gradients;
    writer_.take_side_stream();
    writer_.begin_warm_up();
    for (int i = 0; i < kWarmUps; ++i) {
      free(std::exchange(outputs, forward()));
      const Storages incoming = make_output_gradients();
      const Storages made = backward();
      free(incoming);
      free(std::exchange(gradients, made));
      has_run_ = true;
    }
    writer_.end_warm_up();

    Graphed graphed;
    const std::uint32_t pool = out_.unused_pool();
    graphed.forward = writer_.begin_capture(pool);
    pin(forward());
    writer_.end_capture();
    pin(make_output_gradients());
    free(gradients);
    graphed.backward = writer_.begin_capture(pool);
    pin(backward());
    writer_.end_capture();
    free(outputs);
    out_.add().set_phase(pb::FORWARD);
    for (const StorageId result : work_.results) graphed.results.push_back(out_.bound(result));
    return graphed;
  }

 private:
  using Storages = std::vector<NewStorage>;

  void free(const Storages& storages) {
    for (const NewStorage one : storages) out_.free(one);
  }
  void pin(const Storages& storages) {
    for (const NewStorage one : storages) writer_.pin(one);
  }

  Storages forward() {
    out_.add().set_phase(pb::FORWARD);
    return copy(work_.call.begin, work_.backward);
  }

  Storages backward() {
    out_.add().set_phase(pb::BACKWARD);
    return copy(work_.backward, work_.end);
  }

  [[nodiscard]] bool is_result(StorageId storage) const {
    return std::ranges::binary_search(work_.results, storage);
  }

  // Returns what the caller is left to hold. Something that is never freed, such as a table that
  // the model keeps, is made only once.
  Storages copy(int first, int end) {
    Storages held;
    for (int i = first; i < end; ++i) {
      const pb::Event& event = program_.trace().events(i);
      if (const std::optional<StorageId> let_go = storage_let_go(event)) {
        if (work_.contains(program_.allocation(*let_go).event) && !is_result(*let_go))
          writer_.copy(i);
        continue;
      }
      if (!work_.contains(i) || event.has_phase()) continue;
      const StorageId made = out_.made_by(i);
      const int freed = program_.allocation(made).free_event;
      const bool is_lasting =
          event.has_allocate() && freed == program_.trace().events_size() && !is_result(made);
      if (is_lasting && has_run_) continue;
      writer_.copy(i);
      if (is_result(made) || (!is_lasting && freed >= work_.end)) held.push_back(out_.bound(made));
    }
    return held;
  }

  // They stand in for the gradients that the loss's nodes give.
  Storages make_output_gradients() {
    std::vector<std::pair<TensorUse, NewStorage>> by_output;
    Storages made;
    for (const TensorUse& output : program_.tensors(*work_.call.results)) {
      if (!output.tensor->requires_grad() || !is_result(output.storage)) continue;
      made.push_back(writer_.make_like("aten::empty_like", out_.bound(output.storage)));
      by_output.emplace_back(output, made.back());
    }
    for (int i = work_.backward; i < work_.end; ++i) {
      if (!work_.contains(i)) continue;
      for (const TensorUse& use :
           program_.tensors(program_.trace().events(i).operator_begin().arguments())) {
        const int allocated = program_.allocation(use.storage).event;
        if (allocated < work_.call.end || work_.contains(allocated)) continue;
        out_.bind(use.storage, NewStorage::kNone);
        for (const auto& [output, stand_in] : by_output) {
          if (program_.edges().is_gradient_of(use, output)) out_.bind(use.storage, stand_in);
        }
      }
    }
    return made;
  }

  const Program& program_;
  TraceRewriter& out_;
  GraphWriter& writer_;
  const ModelWork& work_;
  bool has_run_ = false;
};

class SplitGraphs {
 public:
  SplitGraphs(Change& change, GraphWriter& writer)
      : program_(change.program), out_(change.out()), writer_(writer) {
    for (const Arrival& arrival : program_.backward().arrivals()) {
      if (!arrival.is_new) added_to_.insert(arrival.gradient.storage);
    }
  }

  void run(const std::vector<Pass>& passes, bool alternates) {
    int next = 0;
    bool is_eager = alternates;
    for (const Pass& pass : passes) {
      if (alternates && pass.starts_step) is_eager = !is_eager;
      if (is_eager) continue;
      writer_.copy(next, pass.forward);
      replay(pass);
      detach_gradients(pass);
      next = pass.end;
    }
    writer_.copy(next, program_.trace().events_size());
  }

 private:
  void replay(const Pass& pass) {
    const std::vector<ModelWork> calls = model_work_in(program_, pass);
    std::vector<const Graphed*> graphs(calls.size());
    for (int i = pass.forward; i < pass.end; ++i) {
      const auto work =
          std::ranges::find_if(calls, [&](const ModelWork& one) { return one.contains(i); });
      if (work == calls.end()) {
        writer_.copy(i);
        continue;
      }
      const auto ordinal = static_cast<size_t>(work - calls.begin());
      if (i == work->call.begin)
        writer_.replay((graphs[ordinal] = &graphs_for(*work, ordinal))->forward);
      if (i == work->backward) writer_.replay(graphs[ordinal]->backward);
      writer_.pass_over(i);
      const auto result = std::ranges::lower_bound(work->results, out_.made_by(i));
      if (result != work->results.end() && *result == out_.made_by(i)) {
        out_.bind(*result, graphs[ordinal]->results[result - work->results.begin()]);
      }
    }
  }

  // A second call within a pass would overwrite what the first saved, so it has graphs of its own.
  // So has one that gives other gradients.
  const Graphed& graphs_for(const ModelWork& work, size_t ordinal) {
    const auto [graphed, is_new] =
        graphs_.try_emplace({shapes_of(program_, work.call), ordinal, work.results.size()});
    if (is_new) graphed->second = Capture(program_, out_, writer_, work).run();
    return graphed->second;
  }

  // A stored gradient is the graph's own buffer, which the next replay would overwrite. One that is
  // to be added to must be copied first.
  void detach_gradients(const Pass& pass) {
    for (const Arrival& arrival : program_.backward().arrivals()) {
      const StorageId gradient = arrival.gradient.storage;
      if (arrival.event < pass.begin || arrival.event >= pass.end || !added_to_.contains(gradient))
        continue;
      if (writer_.is_pinned(out_.bound(gradient)))
        out_.bind(gradient, writer_.make_like("aten::clone", out_.bound(gradient)));
    }
  }

  const Program& program_;
  TraceRewriter& out_;
  GraphWriter& writer_;
  std::set<StorageId> added_to_;  // gradients
  std::map<std::tuple<std::vector<std::int64_t>, size_t, size_t>, Graphed> graphs_;
};

}  // namespace

void capture_models(Change& change, GraphWriter& writer, const std::vector<Pass>& passes) {
  SplitGraphs(change, writer).run(passes, change.asked.graphs == GraphMode::kAlternate);
}

}  // namespace vramcast
