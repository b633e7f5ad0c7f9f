#include "simulator/batch/dimension_rules.h"

#include <algorithm>
#include <map>
#include <optional>
#include <string_view>

namespace vramcast {
namespace {

class RuleBuilder {
 public:
  RuleBuilder(const Call& call, const pb::Values& arguments, std::span<const TensorUse> tensors,
              size_t argument_count)
      : call_(call),
        op_(*call.op),
        arguments_(arguments),
        tensors_(tensors),
        first_result_(argument_count) {}

  DimensionRules build() {
    const bool has_result = first_result_ < tensors_.size();
    // Lists of parameters, which have nothing to do with one another.
    if (call_.is(Trait::kForeach) || call_.is(Trait::kScalesGradients) || !has_result) {
      return {.complete = true};
    }
    rules_.complete = true;
    if (!call_.facts->contraction.empty()) {
      contract(call_.facts->contraction);
    } else if (call_.is(Trait::kPointwise) || call_.is(Trait::kCopies)) {
      for (size_t i = 0; i < tensors_.size(); ++i) broadcast(i);
    } else if (call_.is(Trait::kSelects)) {
      select();
    } else if (has_parameter("keepdim") && first_result_ > 0) {
      reduce();
    } else if (has_parameter("dim") && argument(op_, arguments_, "dim").has_integer()) {
      along_one_dimension();
    } else {
      rules_.complete = false;
      link_equal_shapes();
      if (call_.is(Trait::kOfAttention) || call_.is(Trait::kOfLikelihood)) {
        link_leading_dimensions();
      }
    }
    return rules_;
  }

 private:
  [[nodiscard]] const pb::Tensor& tensor(size_t i) const { return *tensors_[i].tensor; }
  [[nodiscard]] int rank(size_t i) const { return tensor(i).sizes_size(); }

  [[nodiscard]] bool has_parameter(std::string_view name) const {
    return std::ranges::any_of(op_.parameters(),
                               [&](const auto& one) { return one.name() == name; });
  }

  [[nodiscard]] bool is_parameter(size_t i, std::string_view name) const {
    const int position = tensors_[i].position;
    return i < first_result_ && position < op_.parameters_size() &&
           op_.parameters(position).name() == name;
  }

  void link(DimensionRef from, DimensionRef to) {
    const auto exists = [&](DimensionRef ref) {
      return ref.dimension >= 0 && ref.dimension < rank(ref.tensor);
    };
    if (from.tensor != to.tensor && exists(from) && exists(to) &&
        tensor(from.tensor).sizes(from.dimension) == tensor(to.tensor).sizes(to.dimension)) {
      rules_.links.push_back({from, to});
    }
  }

  void broadcast(size_t i) {
    const int lead = rank(first_result_) - rank(i);
    for (int d = 0; d < rank(i); ++d) link({i, d}, {first_result_, d + lead});
  }

  void contract(std::span<const std::string_view> labels) {
    if (first_result_ + 1 < labels.size()) return;
    std::map<char, DimensionRef> first_seen;
    for (size_t label = 0; label < labels.size(); ++label) {
      const size_t i = label + 1 == labels.size() ? first_result_ : label;
      if (labels[label] == "*") {
        broadcast(i);
        continue;
      }
      for (int d = 0; const char letter : labels[label]) {
        const DimensionRef here = {i, d++};
        link(first_seen.emplace(letter, here).first->second, here);
      }
    }
  }

  // How many are selected depends on the data, and is taken to grow as the input does.
  void select() {
    if (first_result_ == 0 || rank(first_result_) == 0) return;
    for (int d = 0; d < rank(0); ++d) rules_.links.push_back({{0, d}, {first_result_, 0}, true});
  }

  void reduce() {
    const std::vector<bool> reduced = named_dimensions(op_, arguments_, rank(0));
    for (size_t result = first_result_; result < tensors_.size(); ++result) {
      const bool kept_rank = rank(result) == rank(0);
      for (int d = 0, out = 0; d < rank(0); ++d) {
        if (!reduced[static_cast<size_t>(d)]) link({0, d}, {result, kept_rank ? d : out++});
      }
    }
  }

  // cat, gather, softmax, sort and so on: the other dimensions pass straight through.
  void along_one_dimension() {
    const int result_rank = rank(first_result_);
    if (result_rank == 0) return;
    const std::vector<bool> named = named_dimensions(op_, arguments_, result_rank);
    const auto along = static_cast<int>(std::ranges::find(named, true) - named.begin());
    if (along == result_rank) return;
    const bool picks = call_.is(Trait::kPicks);
    const bool joins = call_.is(Trait::kJoins);
    std::int64_t longest = 0;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const bool is_index = is_parameter(i, "index");
      if (is_index && picks && rank(i) == 1) link({i, 0}, {first_result_, along});
      if (rank(i) != result_rank) continue;
      // An index as long as its source reorders it, as when sequences are sorted by their length.
      const bool follows_along = has_parameter("index") ? i == 0 || (picks && is_index) : !joins;
      for (int d = 0; d < result_rank; ++d) {
        if (d != along || follows_along) link({i, d}, {first_result_, d});
      }
      if (joins && i < first_result_) longest = std::max(longest, tensor(i).sizes(along));
    }
    for (size_t i = 0; i < first_result_ && longest > 0; ++i) {
      if (rank(i) != result_rank || tensor(i).sizes(along) != longest) continue;
      rules_.links.push_back({{i, along}, {first_result_, along}, true});
    }
  }

  void link_equal_shapes() {
    // Past a handful of shapes, it is an operator over lists.
    constexpr size_t kMostCompared = 16;
    for (size_t i = 1; i < tensors_.size(); ++i) {
      for (size_t earlier = 0; earlier < std::min(i, kMostCompared); ++earlier) {
        if (!same_sizes(tensor(i), tensor(earlier))) continue;
        for (int d = 0; d < rank(i); ++d) link({earlier, d}, {i, d});
        break;
      }
    }
  }

  // An attention mask, or a loss's targets, share only the batch with the other arguments.
  void link_leading_dimensions() {
    std::optional<size_t> first;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (rank(i) == 0 || is_parameter(i, "weight")) continue;
      if (first) link({*first, 0}, {i, 0});
      first = first.value_or(i);
    }
  }

  const Call& call_;
  const pb::Operator& op_;
  const pb::Values& arguments_;
  std::span<const TensorUse> tensors_;
  size_t first_result_;
  DimensionRules rules_;
};

}  // namespace

DimensionRules dimension_rules(const Call& call, const pb::Values& arguments,
                               std::span<const TensorUse> tensors, size_t argument_count) {
  return RuleBuilder(call, arguments, tensors, argument_count).build();
}

bool same_sizes(const pb::Tensor& one, const pb::Tensor& other) {
  return std::ranges::equal(one.sizes(), other.sizes());
}

std::vector<bool> named_dimensions(const pb::Operator& op, const pb::Values& arguments, int rank) {
  const pb::Value& dim = argument(op, arguments, "dim");
  const bool names_all = !dim.has_integer() && dim.list().items().empty();
  std::vector<bool> named(static_cast<size_t>(rank), names_all);
  const auto name = [&](std::int64_t dimension) {
    if (dimension < 0) dimension += rank;
    if (dimension >= 0 && dimension < rank) named[static_cast<size_t>(dimension)] = true;
  };
  if (dim.has_integer()) name(dim.integer());
  for (const pb::Value& item : dim.list().items()) name(item.integer());
  return named;
}

}  // namespace vramcast
