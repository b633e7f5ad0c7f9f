#include "simulator/what_if/optimizer/new_optimizer.h"

#include <array>

namespace vramcast {

using Kind = OptimizerChoice::Kind;
using Form = OptimizerChoice::Form;

bool NewOptimizer::is_adam() const {
  return choice_.kind == Kind::kAdam || choice_.kind == Kind::kAdamW;
}

void NewOptimizer::step(std::span<const TensorUse> parameters) {
  std::vector<NewTensor> tensors;
  for (const TensorUse& parameter : parameters) {
    if (has_state_.insert(address_of(parameter)).second) make_state(parameter);
    tensors.push_back(out_.bound(parameter));
  }
  if (choice_.form == Form::kFused) {
    // It reads the gradients, and reads and writes the parameters and each state.
    const int states = is_adam() ? 2 : (choice_.kind == Kind::kSgdMomentum ? 1 : 0);
    pass_over(is_adam() ? "aten::_fused_adam_" : "aten::_fused_sgd_", tensors, 3 + 2 * states);
  } else if (choice_.form == Form::kForeach) {
    step_together(tensors);
  } else {
    step_one_by_one(tensors);
  }
}

// A kernel that allocates nothing. Only its traffic matters, which is `times` the parameters' size.
void NewOptimizer::pass_over(std::string_view op, std::span<const NewTensor> parameters,
                             int times) {
  if (parameters.empty()) return;
  NewTensor flat = parameters[0];
  std::int64_t bytes = 0;
  for (const NewTensor& one : parameters) {
    bytes += std::min(element_count(one.shape) * one.shape.element_bytes(),
                      out_.request_of(one.storage).bytes());
  }
  flat.shape.clear_sizes();
  flat.shape.clear_strides();
  flat.shape.add_sizes(bytes * times / std::max(flat.shape.element_bytes(), 1));
  flat.shape.add_strides(1);
  out_.begin_operator(op, {});
  out_.launch(op, out_.request_of(flat.storage).stream());
  out_.end_operator(std::array{NewTensor{flat.shape}});
}

// The updates of the state, which allocate nothing.
void NewOptimizer::update_state(std::span<const NewTensor> parameters) {
  if (choice_.kind == Kind::kSgd) return;
  if (choice_.kind == Kind::kAdamW) pass_over("aten::mul_", parameters, 2);
  if (is_adam()) pass_over("aten::lerp_", parameters, 3);
  pass_over("aten::mul_", parameters, 2);
  pass_over(is_adam() ? "aten::addcmul_" : "aten::add_", parameters, 3);
}

// A DTensor has its whole shape, and the storage of a shard.
NewTensor NewOptimizer::parameter_sized(std::string_view op, const NewTensor& like) {
  NewTensor made = out_.compute(op, {&like, 1}, like.shape, like.storage);
  pb::Allocate& request = out_.request_of(made.storage);
  request.set_bytes(std::min(request.bytes(), out_.request_of(like.storage).bytes()));
  return made;
}

void NewOptimizer::make_state(const TensorUse& parameter) {
  const NewTensor own = out_.bound(parameter);
  const auto keep = [&](std::string_view key, const NewTensor& state) {
    out_.declare(pb::Role::OPTIMIZER_STATE, state, own, key);
  };
  if (choice_.kind == Kind::kSgdMomentum)
    keep("momentum_buffer", parameter_sized("aten::clone", own));
  if (!is_adam()) return;
  // The other forms count their steps on the host.
  if (choice_.form == Form::kFused) {
    pb::Tensor count;
    count.set_type(out_.string("Float"));
    count.set_element_bytes(sizeof(float));
    count.set_device(own.shape.device());
    keep("step", out_.compute("aten::zeros", {}, count, own.storage));
  }
  for (const char* key : {"exp_avg", "exp_avg_sq"})
    keep(key, parameter_sized("aten::zeros_like", own));
}

// Each of Adam's denominators lives until the next is assigned to the same variable.
void NewOptimizer::step_one_by_one(std::span<const NewTensor> parameters) {
  NewStorage denominator = NewStorage::kNone;
  for (const NewTensor& parameter : parameters) {
    update_state({&parameter, 1});
    if (is_adam()) {
      const NewTensor root = parameter_sized("aten::sqrt", parameter);
      const NewStorage next = parameter_sized("aten::div", root).storage;
      out_.free(root.storage);
      out_.free(std::exchange(denominator, next));
      pass_over("aten::add_", {&parameter, 1}, 2);
    }
    pass_over(is_adam() ? "aten::addcdiv_" : "aten::add_", {&parameter, 1}, is_adam() ? 4 : 3);
  }
  out_.free(denominator);
}

// Adam has the square roots of all its second moments at once.
void NewOptimizer::step_together(std::span<const NewTensor> parameters) {
  update_state(parameters);
  if (!is_adam()) return pass_over("aten::_foreach_add_", parameters, 3);
  std::vector<NewTensor> roots;
  out_.begin_operator("aten::_foreach_sqrt", parameters);
  for (const NewTensor& one : parameters) roots.push_back(parameter_sized("aten::empty_like", one));
  out_.end_operator(roots);
  pass_over("aten::_foreach_div_", parameters, 2);
  pass_over("aten::_foreach_add_", parameters, 2);
  pass_over("aten::_foreach_addcdiv_", parameters, 4);
  for (; !roots.empty(); roots.pop_back()) out_.free(roots.back().storage);
}

}  // namespace vramcast
