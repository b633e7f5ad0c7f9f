#include "program/program.h"

#include <algorithm>
#include <unordered_map>

#include "proto/failed_requests.h"

namespace vramcast {

class Program::Reader {
 public:
  explicit Reader(Program& program) : program_(program), count_(program.trace_.events_size()) {}

  void read(int i, const pb::Event& event) {
    now_.module = open_->modules.empty() ? 0 : program_.module_calls_[open_->modules.back()].module;
    now_.call = open_->call;
    program_.places_.push_back(now_);
    const auto kind = static_cast<size_t>(event.kind_case());
    if (kind >= program_.by_kind_.size()) program_.by_kind_.resize(kind + 1);
    program_.by_kind_[kind].push_back(i);
    switch (event.kind_case()) {
      case pb::Event::kThread:
        open_ = &threads_[event.thread()];
        return;
      case pb::Event::kPhase:
        now_.phase = event.phase();
        return;
      case pb::Event::kStepEnd:
        ++now_.step;
        return;
      case pb::Event::kRepeats:
        now_.step += static_cast<std::uint32_t>(event.repeats().steps());
        return;
      case pb::Event::kAllocate:
        return program_.allocations_.push_back({Bytes(event.allocate().bytes()), i, count_});
      case pb::Event::kFree:
        program_.allocations_[event.free()].free_event = i;
        return;
      case pb::Event::kOperatorBegin:
        return begin(event.operator_begin());
      case pb::Event::kOperatorEnd:
        current().results = &event.operator_end().results();
        current().end_event = i;
        open_->call = current().place.call;
        return;
      case pb::Event::kModuleBegin:
        return begin(i, event.module_begin());
      case pb::Event::kModuleEnd:
        program_.module_calls_[open_->modules.back()].end = i;
        program_.module_calls_[open_->modules.back()].results = &event.module_end();
        return open_->modules.pop_back();
      case pb::Event::kRole:
        return declare(i, event.role());
      case pb::Event::kKernel:
        current().launches = true;
        return;
      default:
        return;
    }
  }

 private:
  struct OpenScopes {
    CallId call = CallId::kNone;
    std::vector<size_t> modules;  // calls
  };

  Call& current() { return program_.calls_[index_of(open_->call)]; }

  // A backward node has the sequence number of the last forward operator to carry it.
  void begin(const pb::OperatorBegin& call) {
    open_->call = static_cast<CallId>(program_.calls_.size());
    program_.calls_.push_back({&entry(program_.trace_.operators(), call.operator_()),
                               &program_.operators_[call.operator_()], &call,
                               &pb::Operands::default_instance(), now_, count_});
    if (!call.has_sequence()) return;
    if (current().op->kind() == pb::Operator::BACKWARD_NODE) {
      current().forward = forwards_[call.sequence()];
    } else if (now_.phase != pb::BACKWARD) {
      forwards_[call.sequence()] = open_->call;
    }
  }

  void begin(int i, const pb::ModuleBegin& call) {
    program_.module_calls_.push_back({call.module(), i, count_ - 1, &call.arguments(),
                                      &pb::Operands::default_instance(), now_.phase,
                                      call.training(), open_->modules.empty()});
    open_->modules.push_back(program_.module_calls_.size() - 1);
  }

  void declare(int i, const pb::Role& role) {
    uses_.clear();
    program_.append_tensors(role.tensors(), uses_);
    program_.declarations_.push_back({i, role.kind(), &role, uses_.front(), uses_.back()});
  }

  Program& program_;
  int count_;
  Place now_;
  std::unordered_map<std::uint32_t, OpenScopes> threads_;
  OpenScopes* open_ = &threads_[0];
  std::unordered_map<std::int64_t, CallId> forwards_;  // by sequence number
  std::vector<TensorUse> uses_;
};

Program::Program(const pb::Trace& trace) : trace_(trace) {
  for (const pb::Operator& op : trace.operators()) operators_.emplace_back(op);
  for (const pb::Values& values : trace.values()) slots_.push_back(tensors_in(values));
  places_.reserve(static_cast<size_t>(trace.events_size()));
  calls_.reserve(places_.capacity() / 2 + 1);  // each has a beginning and an end
  calls_.push_back({&pb::Operator::default_instance(), operators_.data(),
                    &pb::OperatorBegin::default_instance(), &pb::Operands::default_instance()});
  Reader reader(*this);
  for (int i = 0; i < trace.events_size(); ++i) reader.read(i, trace.events(i));
}

const std::vector<int>& Program::events_of(pb::Event::KindCase kind) const {
  static const std::vector<int> kNone;
  return static_cast<size_t>(kind) < by_kind_.size() ? by_kind_[static_cast<size_t>(kind)] : kNone;
}

std::span<const int> Program::events_of(pb::Event::KindCase kind, int begin, int end) const {
  const std::vector<int>& all = events_of(kind);
  const auto first = std::ranges::lower_bound(all, begin);
  return {first, std::lower_bound(first, all.end(), end)};
}

std::span<const ModuleCall> Program::module_calls(int begin, int end) const {
  const auto first = std::ranges::lower_bound(module_calls_, begin, {}, &ModuleCall::begin);
  return {first, std::ranges::lower_bound(first, module_calls_.end(), end, {}, &ModuleCall::begin)};
}

int Program::start_of(pb::Phase phase) const {
  for (const int event : events_of(pb::Event::kPhase)) {
    if (trace_.events(event).phase() == phase) return event;
  }
  return trace_.events_size();
}

std::vector<int> Program::raised_failures() const {
  return has(pb::Event::kFailedAllocation) ? vramcast::raised_failures(trace_) : std::vector<int>();
}

int Program::end_of_probing() const {
  return has(pb::Event::kFailedAllocation) ? vramcast::end_of_probing(trace_) : 0;
}

bool Program::uses_other_devices() const {
  return std::ranges::any_of(events_of(pb::Event::kAllocate), [&](int event) {
    return trace_.events(event).allocate().device() != 0;
  });
}

bool Program::has_operator(Trait trait) const {
  return std::ranges::any_of(operators_, [&](const OperatorFacts& one) { return one.is(trait); });
}

std::vector<TensorUse> Program::tensors(const pb::Operands& operands) const {
  std::vector<TensorUse> uses;
  append_tensors(operands, uses);
  return uses;
}

TensorUse Program::first_tensor(const pb::Operands& operands) const {
  const auto& slots = slots_[operands.values()];
  if (slots.empty()) return {&pb::Tensor::default_instance(), StorageId::kNone, 0};
  return {slots[0].tensor, static_cast<StorageId>(operands.storages(0)), slots[0].position};
}

void Program::append_tensors(const pb::Operands& operands, std::vector<TensorUse>& uses) const {
  int i = 0;
  for (const TensorSlot& slot : slots_[operands.values()]) {
    uses.push_back({slot.tensor, static_cast<StorageId>(operands.storages(i++)), slot.position});
  }
}

std::vector<StorageId> Program::written_by(const pb::OperatorBegin& call) const {
  const auto& parameters = entry(trace_.operators(), call.operator_()).parameters();
  std::vector<StorageId> written;
  int i = 0;
  for (const TensorSlot& slot : slots_[call.arguments().values()]) {
    const StorageId storage{call.arguments().storages(i++)};
    if (slot.position < parameters.size() && parameters[slot.position].written()) {
      written.push_back(storage);
    }
  }
  return written;
}

CallId Program::producer(StorageId storage) const {
  CallId id = place(allocation(storage).event).call;
  while (call(id).is(Trait::kOnlyAllocates)) id = call(id).place.call;
  return id;
}

std::optional<size_t> call_around(std::span<const ModuleCall> calls, int event) {
  const auto after = std::ranges::upper_bound(calls, event, {}, &ModuleCall::begin);
  if (after == calls.begin() || std::prev(after)->end < event) return std::nullopt;
  return after - calls.begin() - 1;
}

}  // namespace vramcast
