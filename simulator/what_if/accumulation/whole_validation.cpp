#include "simulator/what_if/accumulation/whole_validation.h"

#include <cmath>

#include "program/models.h"

namespace vramcast {

WholeValidation::WholeValidation(const Program& program, TraceRewriter& out, std::int64_t parts)
    : program_(program), out_(out), parts_(static_cast<double>(parts)) {
  for (const ModuleCall& call : program.models().calls()) {
    const bool validates = call.phase == pb::VALIDATION;
    if (validates && !growth_) growth_.emplace(program);
    const auto& inputs = call.arguments->storages();
    (validates ? validated_ : trained_on_).insert(inputs.begin(), inputs.end());
  }
}

void WholeValidation::restore(int event, pb::Event& copy) {
  if (!growth_) return;
  const Place& place = program_.place(event);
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
             growth_->takes_batch(program_.call(place.call))) {
    pb::ConvolutionProblem problem =
        entry(program_.trace().convolutions(), copy.library_call().convolution()).problem();
    for (auto* operand : {problem.mutable_input(), problem.mutable_output()}) {
      operand->set_sizes(0, scaled_count(operand->sizes(0), parts_));
    }
    copy.mutable_library_call()->set_convolution(out_.convolution(problem));
  }
}

}  // namespace vramcast
