#include "program/model_inputs.h"

#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "base/text.h"
#include "program/models.h"

namespace vramcast {

ModelInputs::ModelInputs(const Program& program)
    : program_(program), first_event_(program.end_of_probing()) {
  const auto has_gradients = [&](const ModuleCall& call) {
    const auto events = program.events_of(pb::Event::kOperatorBegin, call.begin, call.end);
    return std::ranges::any_of(events, [&](int event) {
      return program.trace().events(event).operator_begin().grad_enabled();
    });
  };
  // A model that trains may first be tried without gradients, on inputs of any size.
  const std::vector<ModuleCall>& all = program.models().main_calls();
  auto first = std::ranges::find_if(all, has_gradients);
  if (first == all.end() || first->begin > program.start_of(pb::BACKWARD)) first = all.begin();
  for (; first != all.end(); ++first) calls_.push_back(first->begin);
  std::set<std::vector<std::string>> different;
  for (const int call : training_calls()) different.insert(shapes_of(call));
  vary_ = different.size() > 1;
}

std::vector<int> ModelInputs::training_calls() const {
  std::vector<int> calls = calls_;
  std::erase_if(calls, [&](int call) { return program_.place(call).phase == pb::VALIDATION; });
  return calls;
}

std::vector<TensorUse> ModelInputs::arguments_of(int call_event) const {
  return program_.tensors(program_.trace().events(call_event).module_begin().arguments());
}

std::vector<std::pair<int, int>> ModelInputs::full_passes() const {
  const auto has_batch = [&](int call) {
    return std::ranges::any_of(arguments_of(call), [&](const TensorUse& use) {
      return std::ranges::count(use.tensor->sizes(), program_.trace().provenance().batch()) > 0;
    });
  };
  const bool shows_batch = !batch_may_be_length() && std::ranges::any_of(calls_, has_batch);
  std::vector<std::pair<int, int>> passes;
  for (size_t i = 0; i < calls_.size(); ++i) {
    if (program_.place(calls_[i]).phase != pb::FORWARD || (shows_batch && !has_batch(calls_[i])))
      continue;
    passes.emplace_back(calls_[i],
                        i + 1 < calls_.size() ? calls_[i + 1] : program_.trace().events_size());
  }
  return passes;
}

bool ModelInputs::batch_may_be_length() const {
  const pb::Provenance& traced = program_.trace().provenance();
  if (!vary_ || !traced.batch_inferred()) return false;
  std::set<std::int64_t> firsts;
  std::set<std::int64_t> seconds;
  for (const int call : calls_) {
    const std::vector<TensorUse> arguments = arguments_of(call);
    if (arguments.empty() || program_.place(call).phase != pb::FORWARD) continue;
    const pb::Tensor& input = *arguments[0].tensor;
    if (input.sizes_size() != 2 && input.sizes_size() != 3) return false;
    firsts.insert(input.sizes(0));
    seconds.insert(input.sizes(1));
  }
  // Batches have two sizes at most, of which the last of an epoch is the smaller.
  const bool has_short_batch =
      firsts.size() == 2 && *firsts.rbegin() == traced.batch() && program_.step_ends().size() > 3;
  return firsts.size() > seconds.size() && !has_short_batch;
}

std::vector<std::string> ModelInputs::shapes_of(int call_event) const {
  std::vector<std::string> shapes;
  for (const TensorUse& use : arguments_of(call_event)) {
    shapes.push_back(shape_label(program_.trace(), *use.tensor));
  }
  return shapes;
}

std::vector<std::string> ModelInputs::at(int event) const {
  const auto is_in_step = [&](int call) {
    return program_.place(call).step == program_.place(event).step;
  };
  const auto next = std::ranges::upper_bound(calls_, event);
  if (next != calls_.begin() && is_in_step(*(next - 1))) return shapes_of(*(next - 1));
  return next != calls_.end() && is_in_step(*next) ? shapes_of(*next) : std::vector<std::string>();
}

std::string inputs_line(const std::vector<std::string>& shapes) {
  constexpr size_t kMostShown = 4;
  const std::string line =
      joined(std::span(shapes).first(std::min(shapes.size(), kMostShown)), ", ");
  return shapes.size() > kMostShown
             ? fmt::format("{} and {} more", line, shapes.size() - kMostShown)
             : line;
}

}  // namespace vramcast
