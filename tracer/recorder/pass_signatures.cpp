#include "tracer/recorder/pass_signatures.h"

#include <algorithm>

#include "proto/trace_tables.h"

namespace vramcast {

void PassSignatures::add_values(const pb::Values& values) {
  std::uint64_t hash = 0;
  for (const TensorSlot& slot : tensors_in(values)) {
    hash = mixed(hash + 1, slot.tensor->type());
    for (const std::int64_t size : slot.tensor->sizes()) hash = mixed(hash, size);
  }
  shapes_.push_back(hash);
}

void PassSignatures::follow(const pb::Event& event) {
  Thread& thread = threads_[thread_];
  auto& [operators, shapes] = thread.signature;
  switch (event.kind_case()) {
    case pb::Event::kThread:
      thread_ = event.thread();
      return;
    case pb::Event::kOperatorBegin: {
      const pb::OperatorBegin& begin = event.operator_begin();
      thread.calls.push_back(mixed(mixed(thread.calls.back(), begin.operator_()), begin.stack()));
      ++open_scopes_;
      operators = mixed(operators, thread.calls.back());
      shapes = mixed(shapes ^ operators, shapes_[begin.arguments().values()]);
      return;
    }
    case pb::Event::kOperatorEnd:
      thread.calls.pop_back();
      --open_scopes_;
      return;
    case pb::Event::kModuleBegin:
      if (open_scopes_++ == 0) roots_.push_back(event.module_begin().module());
      return;
    case pb::Event::kModuleEnd:
      --open_scopes_;
      return;
    case pb::Event::kAllocate:
      shapes = mixed(shapes, event.allocate().bytes());
      return;
    case pb::Event::kSaved:
      saved_ +=
          std::ranges::count_if(event.saved().tensor().storages(), [](auto id) { return id != 0; });
      return;
    case pb::Event::kSavedReleased:
      saved_ = std::max<std::int64_t>(saved_ - 1, 0);
      return;
    default:
      return;
  }
}

bool PassSignatures::begins_pass(const pb::Event& event) const {
  return event.has_module_begin() && open_scopes_ == 0 && saved_ == 0 &&
         std::ranges::find(roots_, event.module_begin().module()) != roots_.end();
}

Signature PassSignatures::take() {
  Signature whole;
  for (const auto& [number, thread] : threads_) {
    whole.operators += thread.signature.operators;
    whole.shapes += thread.signature.shapes;
  }
  // A pass that is cut short can end with calls open.
  std::erase_if(threads_, [](const auto& one) { return one.second.calls.size() == 1; });
  roots_.clear();
  return whole;
}

std::uint64_t PassSignatures::site(const pb::Allocate& request) const {
  const auto thread = threads_.find(thread_);
  const std::uint64_t call = thread == threads_.end() ? 0 : thread->second.calls.back();
  return mixed(mixed(mixed(call, request.stream()), request.pool()), request.device());
}

}  // namespace vramcast
