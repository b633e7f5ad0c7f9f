#include "simulator/what_if/accumulation/whole_validation.h"

#include <cmath>

#include "program/models.h"

namespace vramcast {

WholeValidation::WholeValidation(const CallTree& tree, TraceRewriter& out, std::int64_t parts)
    : tree_(tree), out_(out), parts_(static_cast<double>(parts)) {
  for (const ModuleCall& call : tree.models().calls()) {
    const bool validates = call.phase == pb::VALIDATION;
    if (validates && !growth_) growth_.emplace(tree);
    const auto& inputs = call.arguments->storages();
    (validates ? validated_ : trained_on_).insert(inputs.begin(), inputs.end());
  }
}

void WholeValidation::restore(int event, pb::Event& copy) {
  if (!growth_) return;
  const Place& place = tree_.place(event);
  const bool validates = place.phase == pb::VALIDATION;
  if (copy.has_allocate()) {
    const StorageId storage = out_.made_by(event);
    if (!validated_.contains(index_of(storage)) &&
        (!validates || trained_on_.contains(index_of(storage))))
      return;
    const Bytes whole =
        Bytes(copy.allocate().bytes()).times(std::pow(parts_, growth_->degree(storage)));
    copy.mutable_allocate()->set_bytes(whole.count());
  } else if (validates && copy.library_call().convolution() != 0 &&
             growth_->takes_batch(tree_.call(place.call))) {
    pb::ConvolutionProblem problem =
        entry(tree_.trace().convolutions(), copy.library_call().convolution()).problem();
    for (auto* operand : {problem.mutable_input(), problem.mutable_output()}) {
      operand->set_sizes(0, scaled_count(operand->sizes(0), parts_));
    }
    copy.mutable_library_call()->set_convolution(out_.convolution(problem));
  }
}

}  // namespace vramcast
