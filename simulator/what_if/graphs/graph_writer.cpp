#include "simulator/what_if/graphs/graph_writer.h"

namespace vramcast {

void GraphWriter::copy(int event) {
  const pb::Event& old = program_.trace().events(event);
  if (old.has_free() && is_pinned(out_.bound(StorageId{old.free()}))) return;
  if (old.has_allocate() && old.allocate().like() != 0 &&
      program_.place(event).call == CallId::kNone) {
    // Passes that the trace left out made it, and replays would not have.
    const NewStorage counterpart = out_.bound(StorageId{old.allocate().like()});
    if (counterpart == NewStorage::kNone || is_pinned(counterpart)) return pass_over(event);
  }
  if (pool_ != 0) {
    const bool host_waits = old.has_synchronize() && !old.synchronize().has_waiting_stream();
    if (host_waits && !masks_.skips(event)) note_break(event);
    if (host_waits || old.has_empty_cache()) return;
  }
  pb::Event& made = out_.copy(event);
  if (made.has_allocate()) place(out_.bound(out_.made_by(event)));
  if (made.has_kernel() && made.kernel().stream() == 0) made.mutable_kernel()->set_stream(stream_);
  if (pool_ == 0) return;
  for (const NewStorage mask : masks_.follow(event)) place(mask);
}

void GraphWriter::copy(int first, int end) {
  for (int event = first; event < end; ++event) copy(event);
}

void GraphWriter::pass_over(int event) {
  const pb::Event& old = program_.trace().events(event);
  if (old.has_allocate()) out_.bind(out_.made_by(event), NewStorage::kNone);
  if (old.has_free() || old.has_phase() || old.has_step_end()) copy(event);
}

void GraphWriter::place(NewStorage storage) {
  pb::Allocate& request = out_.request_of(storage);
  if (request.stream() == 0) request.set_stream(stream_);
  if (pool_ == 0) return;
  request.set_pool(pool_);
  captured_.push_back(storage);
}

NewStorage GraphWriter::make_like(std::string_view op, NewStorage original) {
  if (original == NewStorage::kNone) return original;
  out_.begin_operator(op, {});
  const NewStorage made = out_.allocate(Bytes(out_.request_of(original).bytes()), original);
  out_.end_operator({});
  out_.request_of(made).clear_stream();
  out_.request_of(made).clear_pool();
  place(made);
  return made;
}

void GraphWriter::note_break(int event) {
  const Site site = program_.describe(event);
  breaks_.operators.try_emplace(site.source.empty() ? "an unknown line" : site.source,
                                site.op.empty() ? "a wait for the GPU" : site.op);
  for (CallId id = program_.place(event).call; id != CallId::kNone;
       id = program_.call(id).place.call) {
    breaks_.shapes_depend_on_data |= program_.call(id).is(Trait::kShapedByData);
  }
}

void GraphWriter::begin_warm_up() {
  stream_ = side_stream_;
  wait(side_stream_, 0);
}

void GraphWriter::end_warm_up() {
  stream_ = 0;
  wait(0, side_stream_);
}

void GraphWriter::wait(std::uint32_t waiting, std::uint32_t awaited) {
  pb::Synchronize& made = *out_.add().mutable_synchronize();
  made.set_waiting_stream(waiting);
  made.set_stream(awaited);
}

GraphId GraphWriter::begin_capture(std::uint32_t pool) {
  out_.add().mutable_synchronize();
  out_.add().set_empty_cache(0);
  stream_ = side_stream_;
  // The generator's seed and offset, which hold on to a small segment of the side stream.
  generator_state_ = out_.allocate(Bytes(2 * sizeof(std::int64_t)), NewStorage::kNone);
  place(generator_state_);
  pools_.insert(pool_ = pool);
  add_pool(pb::PoolChange::BEGIN_USE);
  add_capture(pb::Capture::BEGIN, stream_, GraphId{++graphs_});
  return GraphId{graphs_};
}

std::vector<NewStorage> GraphWriter::end_capture() {
  add_capture(pb::Capture::END, stream_, GraphId{graphs_});
  add_pool(pb::PoolChange::END_USE);
  out_.free(generator_state_);
  pool_ = stream_ = 0;
  std::erase_if(captured_, [&](NewStorage one) { return !out_.is_alive(one); });
  return std::exchange(captured_, {});
}

void GraphWriter::replay(GraphId graph) { add_capture(pb::Capture::REPLAY, 0, graph); }

void GraphWriter::add_capture(pb::Capture::Action action, std::uint32_t stream, GraphId graph) {
  pb::Capture& capture = *out_.add().mutable_capture();
  capture.set_action(action);
  capture.set_stream(stream);
  capture.set_graph(static_cast<std::uint64_t>(graph));
}

void GraphWriter::add_pool(pb::PoolChange::Action action) {
  pb::PoolChange& change = *out_.add().mutable_pool();
  change.set_action(action);
  change.set_pool(pool_);
}

std::vector<std::int64_t> shapes_of(const Program& program, const ModuleCall& call) {
  std::vector<std::int64_t> sizes = {call.module};
  for (const TensorUse& use : program.tensors(*call.arguments)) {
    sizes.push_back(use.tensor->sizes_size());
    sizes.insert(sizes.end(), use.tensor->sizes().begin(), use.tensor->sizes().end());
  }
  return sizes;
}

}  // namespace vramcast
