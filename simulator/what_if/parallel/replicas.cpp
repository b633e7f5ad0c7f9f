#include "simulator/what_if/parallel/replicas.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace vramcast {
namespace {

// The rest concern the whole process, and happen once.
bool is_for_each_replica(const pb::Event& event) {
  return event.has_allocate() || event.has_free() || event.has_stream_use() ||
         event.has_operator_begin() || event.has_operator_end() || event.has_module_begin() ||
         event.has_module_end() || event.has_saved() || event.has_saved_released() ||
         event.has_unheld() || event.has_kernel() || event.has_library_call();
}

const pb::Operands& operands_of(const pb::Event& event) {
  if (event.has_operator_begin()) return event.operator_begin().arguments();
  if (event.has_operator_end()) return event.operator_end().results();
  if (event.has_module_begin()) return event.module_begin().arguments();
  if (event.has_saved()) return event.saved().tensor();
  return event.has_role() ? event.role().tensors() : event.module_end();
}

// An event has at most one of these.
std::uint32_t lone_storage(const pb::Event& event) {
  return event.free() | event.unheld() | event.saved_released() | event.stream_use().storage() |
         event.library_call().workspace() | event.allocate().like();
}

}  // namespace

Replicas::Replicas(const Program& program, TraceRewriter& out, std::int32_t devices)
    : program_(program),
      out_(out),
      batch_(program),
      reduced_(out),
      outside_(program.allocations().size()),
      inside_(devices, outside_),
      is_fixed_(outside_.size()) {
  is_fixed_[0] = true;
  for (const int event : program.events_of(pb::Event::kLibraryCall)) {
    is_fixed_[program.trace().events(event).library_call().workspace()] = true;
  }
  for (const Declaration& one : program.declarations()) {
    if (one.kind != pb::Role::BATCH_INPUT) is_fixed_[index_of(one.tensor.storage)] = true;
  }
}

std::vector<TensorUse> Replicas::tensors_of(const pb::Event& event) const {
  std::vector<TensorUse> uses = program_.tensors(operands_of(event));
  std::erase_if(uses, [&](const TensorUse& use) { return is_fixed_[index_of(use.storage)]; });
  return uses;
}

void Replicas::copy_with(const Copies& own, const Copies& fallback, int event) {
  const auto bind = [&](std::uint32_t old) {
    out_.bind(StorageId{old}, own[old] != NewStorage::kNone ? own[old] : fallback[old]);
  };
  const pb::Event& old = program_.trace().events(event);
  for (const std::uint32_t storage : operands_of(old).storages()) bind(storage);
  bind(lone_storage(old));
  pb::Event& made = out_.copy(event);
  if (old.role().kind() != pb::Role::BATCH_INPUT) return;
  // Part of a storage that outlives its step would be taken for a data set.
  NewTensor input = out_.bound(program_.first_tensor(old.role().tensors()));
  if (old.role().batch_dimension() != 0) return;
  input.shape.set_sizes(0, input.shape.sizes(0) * std::ssize(inside_));
  *made.mutable_role()->mutable_tensors() = out_.operands(std::array{input});
}

void Replicas::copy_outside(int event) {
  const pb::Event& old = program_.trace().events(event);
  if (program_.backward().announces_arrival(event)) return;
  if (old.has_free()) {
    for (const Copies& copies : inside_) out_.free(copies[old.free()]);
    return free_outside(StorageId{old.free()});
  }
  for (const TensorUse& use : tensors_of(old)) {
    if (batch_.degree(use.storage) > 0) gather(use, program_.allocation(use.storage).bytes);
  }
  copy_with(outside_, inside_[0], event);
  if (!old.has_allocate()) return;
  const StorageId made = out_.made_by(event);
  const NewStorage storage = outside_[index_of(made)] = out_.bound(made);
  if (is_fixed_[index_of(made)]) return;
  const double factor = std::pow(static_cast<double>(inside_.size()), batch_.degree(made));
  out_.request_of(storage).set_bytes(program_.allocation(made).bytes.times(factor).count());
}

void Replicas::free_outside(StorageId old) {
  if (!reduced_.drop(old)) out_.free(outside_[index_of(old)]);
}

// The first replica goes last, since it is the one to drop what the others copy from.
void Replicas::copy_inside(int first, int last) {
  const std::uint32_t thread = out_.thread_of(first);
  for (auto device = static_cast<std::int32_t>(inside_.size()) - 1; device > 0; --device) {
    const auto [own, is_new] = threads_.try_emplace({device, thread});
    if (is_new) own->second = out_.unused_thread();
    out_.pin_thread(own->second);
    for (int i = first; i <= last; ++i) {
      if (out_.thread_of(i) == thread && is_for_each_replica(program_.trace().events(i))) {
        copy_for(device, i);
      }
    }
  }
  out_.pin_thread(thread);
  out_.pin_thread(std::nullopt);
  for (int i = first; i <= last; ++i) {
    if (out_.thread_of(i) != thread) {
      copy_outside(i);
    } else if (!program_.backward().announces_arrival(i)) {
      copy_for(0, i);
    }
  }
}

void Replicas::copy_for(std::int32_t device, int event) {
  const pb::Event& old = program_.trace().events(event);
  Copies& own = inside_[device];
  if (old.has_free()) {
    out_.free(own[old.free()]);
    if (device == 0) free_outside(StorageId{old.free()});
    return;
  }
  // The first replica's share is a view of the whole.
  if (device > 0) {
    for (const TensorUse& use : tensors_of(old)) scatter(device, use);
  }
  copy_with(own, outside_, event);
  if (!old.has_allocate()) return;
  const StorageId made = out_.made_by(event);
  out_.request_of(own[index_of(made)] = out_.bound(made)).set_device(device);
}

void Replicas::scatter(std::int32_t device, const TensorUse& use) {
  NewStorage& own = inside_[device][index_of(use.storage)];
  const NewStorage whole = outside_[index_of(use.storage)];
  if (own != NewStorage::kNone || !out_.is_alive(whole)) return;
  own = transfer(use, whole, program_.allocation(use.storage).bytes, device);
}

void Replicas::gather(const TensorUse& use, Bytes bytes) {
  NewStorage& whole = outside_[index_of(use.storage)];
  const NewStorage first = inside_[0][index_of(use.storage)];
  if (whole != NewStorage::kNone || !out_.is_alive(first)) return;
  whole = transfer(use, first, bytes.times(static_cast<double>(inside_.size())), 0);
}

NewStorage Replicas::transfer(const TensorUse& use, NewStorage from, Bytes bytes,
                              std::int32_t device) {
  const NewStorage to = out_.allocate(bytes, from);
  out_.request_of(to).set_device(device);
  const std::array<NewTensor, 2> both = {{{*use.tensor, to}, {*use.tensor, from}}};
  out_.begin_operator("aten::copy_", both);
  out_.launch("Memcpy PtoP");
  out_.end_operator(std::span(both).first(1));
  return to;
}

void Replicas::gather_results(const ModuleCall& call) {
  const pb::Trace& trace = program_.trace();
  if (!trace.events(call.end).has_module_end()) return;
  const std::vector<TensorUse> results = tensors_of(trace.events(call.end));
  std::map<StorageId, Bytes> sizes;
  for (const TensorUse& use : results) sizes[use.storage] += Weight{.use = use}.bytes();
  for (const TensorUse& use : results) gather(use, sizes[use.storage]);
  for (const int i : program_.events_of(pb::Event::kSaved, call.begin, call.end)) {
    for (const std::uint32_t saved : trace.events(i).saved().tensor().storages()) {
      sizes.erase(StorageId{saved});
    }
  }
  for (const auto& [storage, bytes] : sizes) {
    for (const Copies& copies : inside_) out_.free(copies[index_of(storage)]);
  }
}

NewStorage Replicas::take(std::int32_t device, StorageId old) {
  return std::exchange(inside_[device][index_of(old)], NewStorage::kNone);
}

void Replicas::store(NewStorage buffer, std::span<const Arrival* const> arrivals) {
  reduced_.store(buffer, arrivals);
  for (const Arrival* arrival : arrivals) {
    if (arrival->is_new) outside_[index_of(arrival->gradient.storage)] = buffer;
  }
}

}  // namespace vramcast
