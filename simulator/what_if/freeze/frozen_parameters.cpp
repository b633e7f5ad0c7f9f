#include "simulator/what_if/freeze/frozen_parameters.h"

#include <algorithm>

#include "base/input_error.h"
#include "base/text.h"
#include "job/module_tree.h"
#include "program/models.h"

namespace vramcast {
namespace {

// From the first to the last, so that each part of the model is likely to show.
std::string some_names(const std::vector<Weight>& parameters) {
  constexpr size_t kMostNames = 4;
  const size_t count = std::min(parameters.size(), kMostNames);
  std::vector<std::string> names;
  names.reserve(count);
  for (size_t i = 0; i < count; ++i) {
    const size_t index = i * (parameters.size() - 1) / std::max<size_t>(count - 1, 1);
    names.push_back(printable(parameters[index].name));
  }
  return joined(names, ", ");
}

// A built-in workload is frozen before DDP or DataParallel wraps it.
std::vector<Weight> as_the_program_names_them(const Program& program) {
  constexpr std::string_view kWrapper = "module.";
  std::vector<Weight> parameters;
  for (const Weight* one : program.models().parameters()) parameters.push_back(*one);
  if (program.trace().provenance().recipe().workload().empty()) return parameters;
  for (Weight& parameter : parameters) {
    if (parameter.name.starts_with(kWrapper)) parameter.name.erase(0, kWrapper.size());
  }
  return parameters;
}

void require_match(const std::vector<Weight>& parameters, const std::string& glob) {
  // The real change is made by Python's fnmatch, which reads these as plain characters.
  if (glob.find("[^") != std::string::npos || glob.find("[:") != std::string::npos) {
    throw InputError("--freeze '{}' is not a glob as Python reads one; write sets as [0-3] or [!0]",
                     printable(glob));
  }
  if (parameters.empty()) {
    throw InputError("--freeze needs the parameters of an nn.Module, and this trace names none");
  }
  if (std::ranges::none_of(parameters,
                           [&](const auto& one) { return is_frozen_by(one.name, glob); })) {
    throw InputError("--freeze '{}' matches no parameter; they have names such as {}",
                     printable(glob), some_names(parameters));
  }
}

// A model that is only evaluated, such as a teacher, may require gradients and never get one.
bool loses_every_gradient(const Program& program, const FrozenParameters& frozen) {
  bool loses_one = false;
  for (const Declaration& one : program.declarations()) {
    if (one.kind != pb::Role::GRADIENT) continue;
    if (!frozen.is_frozen(one.parameter)) return false;
    loses_one = true;
  }
  return loses_one && program.trace().outcome().ending() == pb::Outcome::STEP_LIMIT;
}

}  // namespace

FrozenParameters::FrozenParameters(const Program& program, std::span<const std::string> globs)
    : holds_parameter_(program.allocations().size()) {
  const std::vector<Weight> parameters = as_the_program_names_them(program);
  for (const std::string& glob : globs) require_match(parameters, glob);
  for (const Weight& parameter : parameters) {
    const auto& [shape, storage, position] = parameter.use;
    const bool is_frozen = shape->requires_grad() && std::ranges::any_of(globs, [&](auto& glob) {
                             return is_frozen_by(parameter.name, glob);
                           });
    frozen_[{storage, shape->offset()}] = is_frozen;
    holds_parameter_[index_of(storage)] = true;
    count_ += is_frozen ? 1 : 0;
    trained_before_ += shape->requires_grad() ? 1 : 0;
  }
  if (count_ > 0 && (count_ == trained_before_ || loses_every_gradient(program, *this))) {
    throw InputError("--freeze '{}' leaves nothing to train; name fewer parameters",
                     printable(joined(globs, ",")));
  }
}

const bool* FrozenParameters::find(const TensorUse& use) const {
  if (!holds_parameter_[index_of(use.storage)]) return nullptr;
  auto found = frozen_.upper_bound({use.storage, use.tensor->offset()});
  if (found == frozen_.begin() || (--found)->first.first != use.storage) return nullptr;
  return &found->second;
}

}  // namespace vramcast
