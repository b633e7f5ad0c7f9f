// The traced optimizers' work and state are left out, and another's are written in their place.

#include <fmt/core.h>

#include <array>

#include "base/input_error.h"
#include "job/recipe.h"
#include "program/backward.h"
#include "program/updates.h"
#include "simulator/what_if/change.h"
#include "simulator/what_if/optimizer/new_optimizer.h"

namespace vramcast {
namespace {

class Replacement {
 public:
  Replacement(Change& change, OptimizerChoice choice, const std::vector<Update>& updates)
      : program_(change.program),
        out_(change.out()),
        updates_(updates),
        optimizer_(out_, choice),
        in_backward_(choice.form == OptimizerChoice::Form::kInBackward) {
    for (const Update& update : updates) {
      for (const TensorUse& one : update.parameters) updated_.insert(address_of(one));
    }
    find_state();
  }

  void run() {
    size_t next = 0;
    for (int i = 0; i < program_.trace().events_size(); ++i) {
      const Update* update =
          take_if(updates_, next, [&](const Update& one) { return one.begin <= i; });
      if (update == nullptr) {
        copy(i);
      } else {
        replace(*update);
        i = update->end - 1;
      }
    }
  }

 private:
  // It may be made outside any step, as by load_state_dict().
  void find_state() {
    for (const Declaration& one : program_.declarations()) {
      if (one.kind == pb::Role::OPTIMIZER_STATE && updated_.contains(address_of(one.parameter))) {
        left_out_.insert(one.tensor.storage);
      }
    }
    for (const Address& parameter : updated_) left_out_.erase(parameter.first);
    for (const Arrival& arrival : program_.backward().arrivals())
      left_out_.erase(arrival.gradient.storage);
    left_out_.erase(StorageId::kNone);
  }

  // An optimizer of tensors that are not on the GPU stays as it is.
  void replace(const Update& update) {
    if (update.parameters.empty()) return out_.copy(update.begin, update.end);
    out_.pin_thread(out_.thread_of(update.begin));
    if (program_.place(update.begin).phase != pb::OPTIMIZER) out_.add().set_phase(pb::OPTIMIZER);
    if (!in_backward_) optimizer_.step(update.parameters);
    out_.pin_thread(std::nullopt);
    for (int i = update.begin; i < update.end; ++i) {
      const pb::Event& event = program_.trace().events(i);
      if (event.has_allocate()) left_out_.insert(out_.made_by(i));
      if (event.has_free()) out_.copy(i);
    }
  }

  void copy(int i) {
    const pb::Event& event = program_.trace().events(i);
    if (event.has_allocate()) {
      const StorageId like{event.allocate().like()};
      if (left_out_.contains(like) ||
          (spent_gradients_.contains(like) && program_.place(i).call == CallId::kNone)) {
        left_out_.insert(out_.made_by(i));
      }
      if (left_out_.contains(out_.made_by(i))) return;
    }
    if (in_backward_ && event.role().kind() == pb::Role::GRADIENT) {
      const std::vector<TensorUse> uses = program_.tensors(event.role().tensors());
      if (updated_.contains(address_of(uses.back()))) return step_in_hook(i, uses[0], uses.back());
    }
    out_.copy(i);
    if (event.has_operator_end() && resume_ &&
        program_.call(program_.place(i).call).is(Trait::kTask)) {
      out_.add().set_phase(*resume_);
      resume_.reset();
    }
  }

  void step_in_hook(int event, const TensorUse& gradient, const TensorUse& parameter) {
    out_.add().set_phase(pb::OPTIMIZER);
    optimizer_.step({&parameter, 1});
    out_.add().set_phase(pb::INPUT);
    spent_gradients_.insert(gradient.storage);
    // One that is a view of a larger buffer goes with that buffer's other views, as it did.
    const Bytes own = Weight{.use = gradient}.bytes();
    if (program_.allocation(gradient.storage).bytes <= own) out_.free(out_.bound(gradient.storage));
    resume_ = program_.place(event).phase;
  }

  const Program& program_;
  TraceRewriter& out_;
  const std::vector<Update>& updates_;
  NewOptimizer optimizer_;
  bool in_backward_;
  std::set<Address> updated_;
  std::set<StorageId> left_out_, spent_gradients_;
  std::optional<pb::Phase> resume_;  // once the node that a hook ran in has ended
};

void require_one_fresh_gradient(const Change& change) {
  if (change.scales_gradients()) {
    throw InputError("stepping in backward cannot unscale fp16 gradients; add --amp bf16");
  }
  if (!std::ranges::all_of(change.program.backward().arrivals(), &Arrival::is_new)) {
    throw InputError(
        "stepping in backward leaves no gradients to add to, and this program accumulates them or "
        "clears them with set_to_none=False");
  }
}

void note_later_reads(Change& change) {
  std::set<std::uint32_t> gradients;
  for (const Arrival& arrival : change.program.backward().arrivals())
    gradients.insert(index_of(arrival.gradient.storage));
  for (const Call& call : change.program.calls()) {
    const auto is_gradient = [&](std::uint32_t storage) { return gradients.contains(storage); };
    if (call.place.phase != pb::AFTER_BACKWARD || call.begin->stack() == 0 ||
        std::ranges::none_of(call.begin->arguments().storages(), is_gradient))
      continue;
    change.notes.notes.push_back(
        {{DoubtId::kOptimizerGradients,
          fmt::format("the program reads gradients after its backward pass, at {}, and would have "
                      "to stop: none are left by then",
                      source_line(change.program.trace(), call.begin->stack())),
          ErrorBound::moves_nothing()}});
    return;
  }
}

std::string name_of(OptimizerChoice choice) {
  constexpr std::array kKinds = {"SGD", "SGD with momentum", "Adam", "AdamW"};
  constexpr std::array kForms = {"in its foreach form", "one tensor at a time", "fused",
                                 "as each gradient arrives in backward"};
  return fmt::format("{}, {}", kKinds.at(static_cast<size_t>(choice.kind)),
                     kForms.at(static_cast<size_t>(choice.form)));
}

}  // namespace

bool change_optimizer(Change& change) {
  if (!change.asked.optimizer) return false;
  const OptimizerChoice choice = *change.asked.optimizer;
  if (change.program.backward().has_updates()) {
    constexpr std::string_view kCause = "--optimizer cannot replace one that steps in backward";
    const pb::Recipe& recipe = change.program.trace().provenance().recipe();
    if (traced_change(recipe, "optimizer").optimizer) throw BeyondRewriting("{}", kCause);
    throw InputError("{}; edit the program, and trace it again", kCause);
  }
  const std::vector<Update> updates = updates_of(change.program);
  if (std::ranges::all_of(updates, [](const Update& one) { return one.parameters.empty(); })) {
    throw InputError(
        "--optimizer replaces a torch.optim.Optimizer that steps tensors on the GPU, and this "
        "trace has none; add one to the program, and trace it again");
  }
  if (choice.form == OptimizerChoice::Form::kInBackward) require_one_fresh_gradient(change);
  Replacement(change, choice, updates).run();
  change.describe(DoubtId::kOptimizer, fmt::format("each step is by {}", name_of(choice)));
  if (choice.form == OptimizerChoice::Form::kInBackward) note_later_reads(change);
  return true;
}

}  // namespace vramcast
