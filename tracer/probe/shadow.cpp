#include "tracer/probe/shadow.h"

#include <ATen/ops/from_blob.h>

#include <cstring>

#include "tracer/probe/foreign_writes.h"
#include "tracer/probe/guess_log.h"
#include "tracer/probe/made_up_values.h"
#include "tracer/probe/phase.h"

namespace vramcast::probe {
namespace {

thread_local ShadowedCall::Thread this_thread;

Room room_for(const OperatorInfo& op, Values arguments) {
  if (op.is_costly || is_updating()) return Room::kUsual;
  // Weights and optimizer state arrive by copies and fills, and must stay free.
  const bool fills = op.overwrites(0);
  if (op.treatment == OperatorInfo::Treatment::kCopy) {
    return arguments[1].toTensor().is_cuda() ? Room::kAmple : Room::kUsual;
  }
  return !fills || current_phase == Phase::kForward ? Room::kAmple : Room::kUsual;
}

// A router's mask can be too large to compute, and yet how much of it is marked is known.
void note_one_hot(const at::Tensor& mask) {
  if (mask.numel() > 0 && !has_values(contents_of(mask)))
    Region(mask).now_marks_one_in(mask.size(-1));
}

template <typename Visit>
void for_each_region(const c10::IValue& value, const Visit& visit) {
  for_each_tensor(value, [&](const at::Tensor& tensor) {
    if (!tensor.is_sparse()) return visit(Region(tensor));
    const auto [indices, values] = sparse_parts(tensor);
    visit(Region(indices));
    visit(Region(values));
  });
}

}  // namespace

ShadowedCall::ShadowedCall(const OperatorInfo& op, Values arguments)
    : op_(op),
      thread_(this_thread),
      outer_(std::exchange(thread_.innermost, this)),
      first_settled_(thread_.settled_within.size()) {
  if (outer_ == nullptr) check_lengths(op, arguments);
  reads_ = outer_ != nullptr && outer_->reads_;
  if (reads_ || op.treatment == Treatment::kIgnore || op.treatment == Treatment::kAllocate) return;
  try {
    begin(arguments);
  } catch (const c10::Error&) {
    // Arguments that make no sense, of which the operator is about to complain itself.
    twin_.reset();
  }
}

ShadowedCall::~ShadowedCall() {
  thread_.innermost = outer_;
  if (outer_ == nullptr) thread_.settled_within.clear();
}

void ShadowedCall::begin(Values arguments) {
  if (op_.treatment == Treatment::kReadScalar)
    return begin_reading(arguments[0].toTensor(), nullptr);
  if (op_.treatment == Treatment::kCopy) {
    const at::Tensor& destination = arguments[0].toTensor();
    const at::Tensor& source = arguments[1].toTensor();
    if (is_plain(destination) && destination.is_cpu()) return begin_reading(source, &destination);
    if (source.is_cpu() && source.numel() > 1) note_progress();
  }
  // Workspaces are bytes, and would pass for labels.
  if (op_.overwrites(0) && arguments[0].isTensor() &&
      arguments[0].toTensor().scalar_type() == at::kByte) {
    for (const ShadowedCall* call = outer_; call != nullptr; call = call->outer_) {
      small_ = small_ && call->op_.treatment != Treatment::kForget;
    }
  }
  room_ = room_for(op_, arguments);
  survey(arguments);
  if (op_.treatment == Treatment::kUnscale && !(computing_everything && has_values(inputs_))) {
    written_.pop_back();  // the flag keeps its 0
    return;
  }
  if (op_.treatment == Treatment::kForget) return;
  if (inputs_ != Contents::kKnown || !small_) prepare_guess(arguments);
  if (small_ && has_values(inputs_) && !fill_) twin_.emplace(op_, arguments);
  if (op_.purpose >= Purpose::kEqual) prepare_count(arguments);
}

void ShadowedCall::survey(Values arguments) {
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (op_.writes(i)) {
      for_each_region(arguments[i], [&](const Region& region) { written_.push_back(region); });
    }
    for_each_tensor(arguments[i], [&](const at::Tensor& tensor) {
      small_ = small_ && is_small(tensor, room_);
      if (inputs_ != Contents::kUnknown && !op_.overwrites(i)) {
        inputs_ = std::max(inputs_, contents_of(tensor));
      }
    });
  }
}

void ShadowedCall::begin_reading(const at::Tensor& source, const at::Tensor* destination) {
  if (storage_address(source) == nullptr || source.numel() == 0) return;
  const HostScope scope;
  inputs_ = contents_of(source);
  const ShadowedCall* reader = outer_;
  while (reader != nullptr && reader->op_.treatment == Treatment::kIgnore) reader = reader->outer_;
  if (inputs_ != Contents::kKnown && source.numel() == 1 && reader != nullptr && reader->count_) {
    host_view(source).fill_(*reader->count_);
    inputs_ = Contents::kKnown;
  }
  if (inputs_ != Contents::kKnown) {
    if (!has_values(inputs_) && is_small(source)) make_up(source);
    inputs_ = contents_of(source);
    if (source.numel() > 1) bound_mask(source);
    const bool shows = has_values(inputs_) && !source.is_complex();
    log(shows ? host_view(source).as_strided({}, {}).item<double>() : 0);
    if (has_values(inputs_)) watch_for_lengths(op_, host_view(source));
  }
  if (destination == nullptr) return;
  reads_ = true;
  if (!has_values(inputs_) && !computing_everything && leave_hollow(*destination)) {
    hollow_copy_.emplace();
    return;
  }
  at::Tensor into = at::from_blob(destination->data_ptr(), destination->sizes(),
                                  destination->strides(), destination->scalar_type());
  into._set_conj(destination->is_conj());
  into._set_neg(destination->is_neg());
  reading_ = {into, host_view(source).expand(into.sizes()), source.storage_offset()};
}

void ShadowedCall::finish_reading() {
  const HostScope scope;
  const auto& [destination, source, offset] = *reading_;
  if (has_values(inputs_)) {
    destination.copy_(source);
  } else {
    make_up_into(destination, source.strides(), offset, source.scalar_type());
  }
}

// Fresh memory may hold anything, so zeros will do. That keeps an index that is built up by
// scattering into it known.
void ShadowedCall::finish_allocation(Values results) {
  for (const ShadowedCall* call = outer_; call != nullptr; call = call->outer_) {
    if (call->op_.treatment != Treatment::kIgnore || call->op_.name == "aten::_to_copy") return;
  }
  const at::Tensor& tensor = results[0].toTensor();
  if (storage_address(tensor) == nullptr || !is_small(tensor) ||
      !(computing_everything || tensor.scalar_type() == at::kLong)) {
    return;
  }
  const Region region(tensor);
  if (!computing_everything)
    std::memset(region.hull().begin, 0, region.hull().end - region.hull().begin);
  settle(region, Contents::kKnown);
}

void ShadowedCall::finish(Values results) {
  const bool threw = results.size() != op_.result_count;
  try {
    if (reading_ && !threw) finish_reading();
    if (reads_ || op_.treatment == Treatment::kReadScalar) return;
    if (op_.treatment == Treatment::kAllocate) return threw ? void() : finish_allocation(results);
    if (op_.name == "aten::one_hot" && !threw) return note_one_hot(results[0].toTensor());
    if (op_.treatment == Treatment::kIgnore && (!launched_ || op_.returns_view)) return;
    for (const c10::IValue& result : results) {
      for_each_region(result, [&](const Region& region) { written_.push_back(region); });
      for_each_tensor(
          result, [&](const at::Tensor& tensor) { small_ = small_ && is_small(tensor, room_); });
    }
    if (!threw && graph_ == 0 && finish_guess(results)) return;
  } catch (const c10::Error&) {
    twin_.reset();
  }
  const bool computed = twin_ && small_ && !threw && graph_ == 0 && !written_.empty() &&
                        twin_->run() && (inputs_ == Contents::kKnown || twin_->is_plausible()) &&
                        twin_->deliver(results);
  if (computed && marks_) complete_marks(results[0].toTensor());
  if (computing_everything && wrote_ && !computed && inputs_ == Contents::kKnown &&
      !is_within_twin()) {
    vramcast_approximated(op_.name.c_str());
  }
  if (!computed && !wrote_) return;  // the calls within it have said what they wrote
  for (const Region& region : written_) {
    settle(region, computed ? outcome_.value_or(inputs_) : Contents::kUnknown);
  }
}

void ShadowedCall::settle(const Region& region, Contents contents) const {
  region.now_holds(contents);
  if (graph_ != 0) written_by_graph(graph_, region.hull());
  if (outer_ == nullptr || !has_values(contents)) return;
  // Autograd's copy of what an operator is about to change is no temporary of its kernel.
  const ShadowedCall* changer = outer_->outer_;
  if (changer != nullptr && changer->op_.writes(0) && outer_->op_.name == "aten::clone") return;
  thread_.settled_within.push_back(region);
}

void ShadowedCall::launched(const void* const* pointers, size_t count, std::uint64_t graph) {
  ShadowedCall* call = this_thread.innermost;
  const bool is_foreign =
      call == nullptr || (pointers != nullptr && !call->op_.name.starts_with("aten::"));
  if (is_foreign) doubt_arguments(pointers, count, graph);
  // While a graph is captured nothing runs, for the enclosing calls either.
  for (ShadowedCall* open = call; open != nullptr && graph != 0; open = open->outer_)
    open->graph_ = graph;
  const bool writes_nothing_unseen = pointers != nullptr && count == 0;
  if (call == nullptr) return;
  call->wrote_ = true;
  if (writes_nothing_unseen) return;
  call->launched_ = true;
  std::vector<Region>& settled_within = call->thread_.settled_within;
  for (; settled_within.size() > call->first_settled_; settled_within.pop_back()) {
    settled_within.back().now_holds(Contents::kUnknown);
  }
}

bool ShadowedCall::read_back(void* destination, const void* source, size_t bytes) {
  const ShadowedCall* call = this_thread.innermost;
  if (call != nullptr && (call->reads_ || call->op_.treatment == Treatment::kReadScalar))
    return call->reads_;
  if (call != nullptr && call->count_ && bytes <= sizeof(std::int64_t)) {
    std::memcpy(destination, &*call->count_, bytes);  // little-endian, so any width will do
    return true;
  }
  char* begin = static_cast<char*>(const_cast<void*>(source));
  const Contents contents = Region({begin, begin + bytes}, false).contents();
  if (contents == Contents::kKnown) return false;
  if (call != nullptr) {
    call->log(0);
  } else {
    vramcast_guess(0, 0, 0, false);
  }
  if (!has_values(contents)) std::memset(destination, 0, bytes);
  return !has_values(contents);
}

bool ShadowedCall::is_within_twin() const {
  return outer_ != nullptr && (outer_->twin_ || outer_->is_within_twin());
}

// In the name of the nearest operator whose shape depends on values, if there is one.
void ShadowedCall::log(double value) const {
  const ShadowedCall* named = this;
  for (const ShadowedCall* call = outer_; call != nullptr; call = call->outer_) {
    if (call->op_.dynamic_shape && !named->op_.dynamic_shape) named = call;
    // A status that a solver reads for itself is no guess, when its results are computed.
    if (call->twin_ && call->inputs_ == Contents::kKnown && !named->op_.dynamic_shape) return;
  }
  log_guess(named->op_, value, named->op_.dynamic_shape);
}

}  // namespace vramcast::probe
