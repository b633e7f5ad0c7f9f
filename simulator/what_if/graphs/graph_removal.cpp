// Each replay becomes a copy of the events of its capture, in the ordinary pool. What only serves
// the graphs goes: static copies of inputs, and warm-ups that store no gradients.

#include "base/input_error.h"
#include "simulator/what_if/graphs/graph_modes.h"

namespace vramcast {
namespace {

struct Graph {
  int begin = 0;
  int end = 0;
  bool has_forward = false;
  bool has_backward = false;
  std::vector<NewStorage> outputs, gradients;  // that its last run left alive
};

bool is_capture(const pb::Event& event, pb::Capture::Action action) {
  return event.has_capture() && event.capture().action() == action;
}

class GraphRemoval {
 public:
  explicit GraphRemoval(Change& change)
      : program_(change.program),
        trace_(program_.trace()),
        out_(change.out()),
        parts_(trace_.events_size()) {
    find_graphs();
    find_static_copies();
    find_masks();
  }

  void run() {
    for (int i = 0; i < trace_.events_size(); ++i) {
      const pb::Event& event = trace_.events(i);
      if (is_capture(event, pb::Capture::REPLAY)) {
        run_eagerly(graph_at(i));
      } else if (parts_[i] == Part::kEager || concerns_eager_program(i)) {
        copy(i);
      }
    }
  }

  // The most that one graph returned. A trace cannot show when the program lets go of that.
  [[nodiscard]] Bytes freed_by_guess() const { return freed_by_guess_; }

 private:
  enum class Part : std::uint8_t { kEager, kCapture, kWarmUp };

  void find_graphs() {
    int quiet_since = 0;  // no gradient was stored, and nothing was captured
    Graph* open = nullptr;
    for (int i = 0; i < trace_.events_size(); ++i) {
      const pb::Event& event = trace_.events(i);
      if (is_capture(event, pb::Capture::BEGIN)) {
        *(open = &graphs_[event.capture().graph()]) = {.begin = i};
        side_streams_.insert(event.capture().stream());
        find_warm_up(quiet_since, i);
      }
      if (open != nullptr) {
        parts_[i] = Part::kCapture;
        open->end = i + 1;
        if (event.has_kernel())
          (program_.place(i).phase == pb::BACKWARD ? open->has_backward : open->has_forward) = true;
        if (event.has_allocate()) pools_.insert(event.allocate().pool());
      }
      if (is_capture(event, pb::Capture::END)) open = nullptr;
      if (event.has_capture() || event.has_step_end() || event.role().kind() == pb::Role::GRADIENT)
        quiet_since = i;
    }
  }

  void find_warm_up(int first, int end) {
    int call = end;
    bool has_backward = false;
    for (int i = first; i < end; ++i) {
      const pb::Event& event = trace_.events(i);
      if (event.has_module_begin() && program_.place(i).module == 0 &&
          program_.place(i).call == CallId::kNone)
        call = std::min(call, i);
      has_backward |= i > call && event.has_phase() && event.phase() == pb::BACKWARD;
    }
    if (has_backward) std::fill(parts_.begin() + call, parts_.begin() + end, Part::kWarmUp);
  }

  // A buffer that graphs read, and that is only ever filled from tensors that outlive the replay.
  void find_static_copies() {
    std::set<StorageId> read;
    std::set<StorageId> needed;
    std::vector<std::pair<StorageId, StorageId>> filled;
    for (int i = 0; i < trace_.events_size(); ++i) {
      const pb::Event& event = trace_.events(i);
      const auto& storages = event.operator_begin().arguments().storages();
      if (event.has_role() && event.role().kind() != pb::Role::BATCH_INPUT)
        needed.insert(StorageId{event.role().tensors().storages(0)});
      if (parts_[i] == Part::kCapture) {
        for (const std::uint32_t storage : storages) read.insert(StorageId{storage});
      } else if (is_copy(event)) {
        filled.emplace_back(StorageId{storages[0]}, StorageId{storages[1]});
      }
      if (!is_capture(event, pb::Capture::REPLAY)) continue;
      for (const auto& [buffer, source] : std::exchange(filled, {})) {
        (program_.allocation(source).free_event > i ? left_out_ : needed).insert(buffer);
      }
    }
    std::erase_if(left_out_, [&](StorageId one) {
      return one == StorageId::kNone || needed.contains(one) || !read.contains(one) ||
             parts_[program_.allocation(one).event] != Part::kEager;
    });
  }

  // Those that attention is given only while it is captured: see capture_masks.h.
  void find_masks() {
    std::vector<StorageId> masks;
    bool runs_eagerly = false;
    for (const Call& call : program_.calls()) {
      if (!call.is(Trait::kFusedAttention) || call.end_event == trace_.events_size()) continue;
      const auto& storages = call.begin->arguments().storages();
      const bool is_captured = parts_[call.end_event] == Part::kCapture;
      runs_eagerly |= !is_captured;
      if (storages.size() <= 3) continue;
      if (!is_captured) return;
      masks.push_back(StorageId{storages[3]});
    }
    if (runs_eagerly) left_out_.insert(masks.begin(), masks.end());
    left_out_.erase(StorageId::kNone);
  }

  [[nodiscard]] bool is_copy(const pb::Event& event) const {
    return event.operator_begin().arguments().storages_size() == 2 &&
           program_.facts_of(event.operator_begin().operator_()).is(Trait::kCopies);
  }

  // Of an event in a capture or a warm-up, where it stands.
  [[nodiscard]] bool concerns_eager_program(int i) const {
    const pb::Event& event = trace_.events(i);
    if (event.has_free())
      return parts_[program_.allocation(StorageId{event.free()}).event] != Part::kCapture;
    if (parts_[i] == Part::kCapture) return false;
    return event.has_allocate()
               ? program_.allocation(out_.made_by(i)).free_event == trace_.events_size()
               : event.has_role() && event.role().kind() != pb::Role::BATCH_INPUT;
  }

  Graph& graph_at(int replay) {
    const auto found = graphs_.find(trace_.events(replay).capture().graph());
    if (found == graphs_.end() || found->second.end > replay) {
      throw InputError(
          "--cuda-graphs off needs each graph's capture, and the trace lacks one; change the "
          "program, and trace it again");
    }
    return found->second;
  }

  void run_eagerly(Graph& graph) {
    const bool starts_step = std::exchange(has_stepped_, false);
    for (auto& [id, other] : graphs_) {
      if (starts_step) free(other.gradients);
      if (!graph.has_forward && !other.has_backward)
        freed_by_guess_ = std::max(freed_by_guess_, free(other.outputs));
    }
    std::vector<NewStorage> earlier = std::exchange(graph.outputs, {});
    for (int i = graph.begin; i < graph.end; ++i) {
      const pb::Event& event = trace_.events(i);
      copy(i);
      if (!event.has_allocate()) continue;
      const int freed = program_.allocation(out_.made_by(i)).free_event;
      if (freed < trace_.events_size() && parts_[freed] == Part::kCapture) continue;
      (program_.place(i).phase == pb::BACKWARD ? graph.gradients : graph.outputs)
          .push_back(out_.bound(out_.made_by(i)));
    }
    free(earlier);
  }

  Bytes free(std::vector<NewStorage>& storages) {
    Bytes total;
    for (const NewStorage one : std::exchange(storages, {})) {
      if (out_.is_alive(one)) total += Bytes(out_.request_of(one).bytes());
      out_.free(one);
    }
    return total;
  }

  void copy(int i) {
    const pb::Event& event = trace_.events(i);
    if (event.has_capture() || (event.has_pool() && pools_.contains(event.pool().pool())) ||
        prepares_capture(i))
      return;
    if (left_out_.contains(storage_let_go(event).value_or(out_.made_by(i)))) return;
    if (const auto& storages = event.operator_begin().arguments().storages();
        is_copy(event) && left_out_.contains(StorageId{storages[0]})) {
      out_.bind(StorageId{storages[0]}, out_.bound(StorageId{storages[1]}));
    }
    pb::Event& made = out_.copy(i);
    if (made.has_step_end()) {
      made.set_step_end(++steps_);
      has_stepped_ = true;
    }
    if (made.has_kernel() && side_streams_.contains(made.kernel().stream()))
      made.mutable_kernel()->clear_stream();
    if (!made.has_allocate()) return;
    if (side_streams_.contains(made.allocate().stream())) made.mutable_allocate()->clear_stream();
    if (pools_.contains(made.allocate().pool())) made.mutable_allocate()->clear_pool();
  }

  // torch.cuda.graph empties the cache, and then the program does nothing until the capture.
  [[nodiscard]] bool prepares_capture(int i) const {
    if (!trace_.events(i).has_empty_cache()) return false;
    for (; i < trace_.events_size() && parts_[i] != Part::kCapture; ++i) {
      if (trace_.events(i).has_module_begin() || trace_.events(i).has_step_end()) return false;
    }
    return i < trace_.events_size();
  }

  const Program& program_;
  const pb::Trace& trace_;
  TraceRewriter& out_;
  std::vector<Part> parts_;  // by event
  std::map<std::uint64_t, Graph> graphs_;
  std::set<std::uint32_t> side_streams_, pools_;
  std::set<StorageId> left_out_;  // static copies and masks
  Bytes freed_by_guess_;
  std::uint32_t steps_ = 0;
  bool has_stepped_ = false;  // since the last replay began
};

}  // namespace

void run_graphs_eagerly(Change& change) {
  GraphRemoval removal(change);
  removal.run();
  change.describe(DoubtId::kCudaGraphs, "each graph runs eagerly where it was replayed");
  if (removal.freed_by_guess() == Bytes()) return;
  change.notes.notes.push_back(
      {{DoubtId::kCudaGraphsOutputs,
        "the program is taken to let go of a graphed model's outputs before its backward pass",
        ErrorBound::up_to(removal.freed_by_guess())}});
}

}  // namespace vramcast
