#include "simulator/what_if/attention/math_attention.h"

namespace vramcast {
namespace {

constexpr int kHeads = 1, kPositions = 2, kFeatures = 3;

}  // namespace

pb::Tensor MathAttention::expanded(const pb::Tensor& input) const {
  pb::Tensor shape = input;
  shape.set_sizes(kHeads, inputs_[0].shape.sizes(kHeads));
  return shape;
}

pb::Tensor MathAttention::scores() const {
  pb::Tensor shape = inputs_[0].shape;
  shape.set_sizes(kFeatures, inputs_[1].shape.sizes(kPositions));
  return shape;
}

NewTensor MathAttention::make(std::string_view op, const NewTensor& from, pb::Tensor shape,
                              Type type) {
  const pb::Tensor& query = inputs_[0].shape;
  if (op == "aten::_to_copy" && query.element_bytes() == sizeof(float) &&
      std::ranges::equal(from.shape.sizes(), shape.sizes())) {
    counts_.take_over(from.storage);
    return from;
  }
  const bool is_bool = type == Type::kBool;
  shape.set_type(type == Type::kOfInputs ? query.type() : out_.string(is_bool ? "Bool" : "Float"));
  shape.set_element_bytes(type == Type::kOfInputs
                              ? query.element_bytes()
                              : static_cast<int>(is_bool ? sizeof(bool) : sizeof(float)));
  std::int64_t stride = 1;
  for (int d = kFeatures; d >= 0; stride *= shape.sizes(d--)) shape.set_strides(d, stride);
  NewTensor made = out_.compute(op, {&from, 1}, shape, from.storage);
  counts_.take_over(made.storage);
  return made;
}

NewTensor MathAttention::replace(std::string_view op, const NewTensor& from,
                                 const pb::Tensor& shape, Type type) {
  NewTensor made = make(op, from, shape, type);
  counts_.unpin(from.storage);
  return made;
}

void MathAttention::save(const NewTensor& tensor) {
  if (!saves_) return;
  saved_.push_back(counts_.save(tensor));
}

void MathAttention::unsave_last(size_t count) {
  for (; count > 0 && !saved_.empty(); --count, saved_.pop_back()) counts_.release(saved_.back());
}

void MathAttention::release() { unsave_last(saved_.size()); }

NewTensor MathAttention::forward(bool saves) {
  saves_ = saves;
  std::vector<NewTensor> locals;  // that live until it returns
  const auto local = [&](const NewTensor& tensor) { return locals.emplace_back(tensor); };
  const auto as_float = [&](const NewTensor& input) {
    return local(make("aten::_to_copy", input, input.shape));
  };
  const NewTensor plain_query = as_float(inputs_[0]);
  NewTensor key = as_float(inputs_[1]);
  NewTensor value = as_float(inputs_[2]);
  const NewTensor query = local(make("aten::mul", plain_query, plain_query.shape));
  if (key.shape.sizes(kHeads) != query.shape.sizes(kHeads)) {
    key = local(make("aten::repeat_interleave", key, expanded(key.shape)));
    value = local(make("aten::repeat_interleave", value, expanded(value.shape)));
  }
  key = make("aten::mul", key, key.shape);
  save(query);
  save(key);
  const NewTensor logits = make("aten::bmm", query, scores());
  counts_.unpin(key.storage);

  NewTensor weights = make("aten::_softmax", logits, scores());
  counts_.unpin(make("aten::isneginf", logits, scores(), Type::kBool).storage);
  save(weights);
  counts_.unpin(logits.storage);
  if (drops_out_) {
    const NewTensor mask = make("aten::empty_like", weights, scores(), Type::kBool);
    weights = replace("aten::native_dropout", weights, scores());
    save(mask);
    counts_.unpin(mask.storage);
  }
  local(weights);
  local(make("aten::_to_copy", weights, scores(), Type::kOfInputs));
  save(weights);
  save(value);
  pb::Tensor shape = query.shape;
  shape.set_sizes(kFeatures, value.shape.sizes(kFeatures));
  NewTensor output =
      replace("aten::_to_copy", make("aten::bmm", weights, shape), shape, Type::kOfInputs);
  for (const NewTensor& one : locals) counts_.unpin(one.storage);
  return output;
}

std::array<NewTensor, 3> MathAttention::backward(const NewTensor& gradient) {
  const NewTensor incoming = make("aten::_to_copy", gradient, gradient.shape);
  const NewTensor of_value = make("aten::bmm", incoming, expanded(inputs_[2].shape));
  NewTensor of_scores = replace("aten::bmm", incoming, scores());
  unsave_last(2);
  if (drops_out_) {
    of_scores = replace("aten::native_dropout_backward", of_scores, scores());
    unsave_last(1);
  }
  const NewTensor of_logits = make("aten::_softmax_backward_data", of_scores, scores());
  counts_.unpin(make("aten::mul", of_scores, scores()).storage);
  counts_.unpin(of_scores.storage);
  unsave_last(1);
  const NewTensor of_key = make("aten::bmm", of_logits, expanded(inputs_[1].shape));
  const NewTensor of_query = replace("aten::bmm", of_logits, inputs_[0].shape);
  release();

  std::array gradients = {of_query, of_key, of_value};
  for (size_t i = gradients.size(); i-- > 0;) {
    gradients.at(i) =
        replace("aten::_to_copy", gradients.at(i), inputs_.at(i).shape, Type::kOfInputs);
  }
  return gradients;
}

}  // namespace vramcast
