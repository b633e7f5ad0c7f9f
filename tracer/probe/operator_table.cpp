#include "tracer/probe/operator_table.h"

#include <c10/util/flat_hash_map.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <unordered_map>

namespace vramcast::probe {
namespace {

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::find(names.begin(), names.end(), name) != names.end();
}

bool is_written(const c10::Argument& argument) {
  return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
}

constexpr std::array<std::pair<at::Tag, const char*>, 5> kRecordedTags = {{
    {at::Tag::pointwise, "pointwise"},
    {at::Tag::dynamic_output_shape, "dynamic_output_shape"},
    {at::Tag::data_dependent_output, "data_dependent_output"},
    {at::Tag::nondeterministic_seeded, "nondeterministic_seeded"},
    {at::Tag::inplace_view, "inplace_view"},
}};

bool has_part(std::string_view name, std::initializer_list<std::string_view> parts) {
  return std::any_of(parts.begin(), parts.end(), [&](std::string_view part) {
    return name.find(part) != std::string_view::npos;
  });
}

bool takes(const c10::FunctionSchema& schema, const char* argument) {
  return schema.argumentIndexWithName(argument).has_value();
}

OperatorInfo::Treatment treatment_of(const OperatorInfo& info) {
  using Treatment = OperatorInfo::Treatment;
  const c10::OperatorHandle& op = *info.handle;
  const std::string& name = info.name;
  const auto& arguments = op.schema().arguments();
  if (name == "aten::copy_") return Treatment::kCopy;
  if (name == "aten::_local_scalar_dense") return Treatment::kReadScalar;
  if (name == "aten::_amp_foreach_non_finite_check_and_unscale_") return Treatment::kUnscale;
  if (name == "aten::empty" || name == "aten::empty_strided") return Treatment::kAllocate;
  // The stand-in for NCCL says what collectives write.
  if (info.returns_view || op.hasTag(at::Tag::inplace_view) || name.starts_with("aten::empty") ||
      has_part(name, {"c10d"}) ||
      is_among(name, {"aten::set_", "aten::resize_", "aten::record_stream", "aten::is_set_to"})) {
    return Treatment::kIgnore;
  }
  // The kernels that this is made of are cuDNN's alone.
  if (name == "aten::convolution" && computing_everything) return Treatment::kCompute;
  const bool writes = std::any_of(arguments.begin(), arguments.end(), is_written);
  const bool has_kernel =
      op.hasKernelForDispatchKey(c10::DispatchKey::CUDA) || name == "aten::_coalesce" ||
      (writes && !op.hasKernelForDispatchKey(c10::DispatchKey::CompositeImplicitAutograd));
  if (!has_kernel) return Treatment::kIgnore;

  // Other namespaces' CPU kernels may have side effects.
  if (!name.starts_with("aten::") && !name.starts_with("torchvision::")) return Treatment::kForget;
  if (!op.hasComputedKernelForDispatchKey(c10::DispatchKey::CPU) && name != "aten::_coalesce") {
    return computing_everything ? Treatment::kSubstitute : Treatment::kForget;
  }
  return info.draws_from_default_generator && !computing_everything ? Treatment::kForget
                                                                    : Treatment::kCompute;
}

OperatorInfo::Purpose purpose_of(const c10::FunctionSchema& schema) {
  using Purpose = OperatorInfo::Purpose;
  std::string_view name = schema.name();
  if (name == "torchvision::nms") return Purpose::kSuppress;
  if (!name.starts_with("aten::")) return Purpose::kOther;
  name.remove_prefix(std::string_view("aten::").size());
  if (is_among(name, {"lt", "le", "gt", "ge", "signbit", "logical_not", "logical_and",
                      "logical_xor", "isin"})) {
    return Purpose::kCompare;
  }
  if (is_among(name, {"eq", "ne"})) return Purpose::kMatch;
  if (is_among(name, {"isnan", "isposinf", "isneginf"})) return Purpose::kFindNan;
  if (is_among(name, {"_index_put_impl_", "index_fill_"})) return Purpose::kMark;
  if (is_among(name, {"bitwise_or", "logical_or"})) return Purpose::kUnite;
  if (name == "all") return Purpose::kAll;
  if (name == "any") return Purpose::kAny;
  if (is_among(name, {"sum", "count_nonzero", "cumsum"})) return Purpose::kAddUp;
  if (is_among(name, {"argmax", "argmin", "kthvalue", "mode"}) ||
      (is_among(name, {"max", "min", "median", "nanmedian"}) && takes(schema, "dim"))) {
    return Purpose::kSelect;
  }
  if (is_among(name, {"topk", "sort", "multinomial"})) return Purpose::kRank;
  if (name == "equal") return Purpose::kEqual;
  if (name == "nonzero") return Purpose::kNonzero;
  if (has_part(name, {"unique"})) return Purpose::kUnique;
  if (name == "_coalesce") return Purpose::kCoalesce;
  if (name == "repeat_interleave" && !takes(schema, "self")) return Purpose::kRepeat;
  return name == "bincount" ? Purpose::kHistogram : Purpose::kOther;
}

}  // namespace

const OperatorInfo& OperatorInfo::of(const at::RecordFunction& call) {
  // Each thread has its own index, so that the usual lookup takes no lock.
  // A dispatched operator's name is its schema's own, so its address tells the operator.
  thread_local ska::flat_hash_map<const char*, const OperatorInfo*> by_schema;
  const char* name_address = call.name();
  if (const auto found = by_schema.find(name_address); found != by_schema.end()) {
    // A library can be unloaded, and its schema's address taken by another.
    if (std::strcmp(found->second->name.c_str(), name_address) == 0) return *found->second;
  }
  thread_local std::unordered_multimap<std::string_view, const OperatorInfo*> seen;
  const std::string_view name = name_address;
  const auto full_name = call.operator_name();
  const std::string_view overload = full_name ? std::string_view(full_name->overload_name) : "";
  const bool is_node = call.scope() == at::RecordScope::BACKWARD_FUNCTION;
  const auto [first, last] = seen.equal_range(name);
  for (auto one = first; one != last; ++one) {
    const OperatorInfo& info = *one->second;
    if (info.overload == overload && (info.kind == OperatorKind::kBackwardNode) == is_node) {
      if (info.handle) by_schema[name_address] = &info;
      return info;
    }
  }

  static std::mutex mutex;
  static auto& all = *new std::map<std::tuple<std::string, std::string, bool>, OperatorInfo>;
  const std::lock_guard lock(mutex);
  const auto [place, is_new] = all.try_emplace({std::string(name), std::string(overload), is_node});
  OperatorInfo& info = place->second;
  if (is_new) {
    info.name = name;
    info.overload = overload;
    if (is_node) info.kind = OperatorKind::kBackwardNode;
    if (full_name) info.handle = c10::Dispatcher::singleton().findSchema(*full_name);
    if (info.handle) info.classify();
  }
  seen.emplace(info.name, &info);
  return info;
}

const OperatorInfo& OperatorInfo::of(const c10::OperatorHandle& handle) {
  auto* info = new OperatorInfo;
  info->name = handle.schema().name();
  info->overload = handle.schema().overload_name();
  info->handle = handle;
  info->classify();
  return *info;
}

void OperatorInfo::classify() {
  const c10::FunctionSchema& schema = handle->schema();
  const auto& returns = schema.returns();
  kind = OperatorKind::kDispatched;
  argument_count = schema.arguments().size();
  result_count = returns.size();
  returns_view = !returns.empty() && returns[0].alias_info() != nullptr && !is_written(returns[0]);
  returns_self = returns.size() == 1 && is_written(returns[0]) && name.ends_with('_');
  draws_from_default_generator =
      handle->hasTag(at::Tag::nondeterministic_seeded) && !takes(schema, "generator");
  treatment = treatment_of(*this);
  purpose = purpose_of(schema);
  // Only the CPU's solvers give lstsq a result whose shape follows the rank.
  dynamic_shape = purpose >= Purpose::kNonzero ||
                  (handle->hasTag(at::Tag::dynamic_output_shape) && name != "aten::linalg_lstsq");
  keeps_marks = is_among(name, {"aten::cat", "aten::copy_", "aten::index_put_"});
  is_costly =
      handle->hasTag(at::Tag::nondeterministic_seeded) ||
      has_part(name, {"mm", "conv", "linalg", "fft", "dist", "pool", "norm", "sample", "softmax"});

  const bool fills_self =
      is_among(name, {"aten::copy_", "aten::fill_", "aten::zero_", "aten::normal_",
                      "aten::uniform_", "aten::random_", "aten::bernoulli_", "aten::exponential_",
                      "aten::_foreach_copy_", "aten::_foreach_zero_"});
  keeps_hollow = !draws_from_default_generator && !dynamic_shape &&
                 (fills_self || handle->hasTag(at::Tag::pointwise) || name == "aten::cat" ||
                  (name.starts_with("aten::_fused_") && returns.empty())) &&
                 name != "aten::equal";
  reads_values = dynamic_shape || handle->hasTag(at::Tag::data_dependent_output);
  std::uint64_t bit = 1;
  for (const c10::Argument& one : schema.arguments()) {
    if (is_written(one)) written_ |= bit;
    if (one.is_out() || (fills_self && bit == 1)) overwritten_ |= bit;
    if (is_among(one.name(),
                 {"size", "shape", "end", "length", "split_size", "split_sizes", "k", "n",
                  "repeats", "steps", "num_samples", "num_classes", "output_size"})) {
      lengths_ |= bit;
    }
    bit <<= 1U;
  }
}

c10::IValue OperatorInfo::argument(Values arguments, std::string_view argument_name) const {
  const auto& all = handle->schema().arguments();
  for (size_t i = 0; i < std::min(all.size(), arguments.size()); ++i) {
    if (all[i].name() == argument_name) return arguments[i];
  }
  return {};
}

std::uint32_t OperatorInfo::trace_id() const {
  if (const std::uint32_t id = trace_id_) return id;
  std::vector<ParameterDescription> parameters;
  std::vector<const char*> tags;
  if (handle) {
    for (const c10::Argument& argument : handle->schema().arguments()) {
      parameters.push_back({argument.name().c_str(), is_written(argument)});
    }
    for (const auto& [tag, tag_name] : kRecordedTags) {
      if (handle->hasTag(tag)) tags.push_back(tag_name);
    }
  }
  const bool autocast = handle && handle->hasKernelForDispatchKey(c10::DispatchKey::AutocastCUDA);
  const OperatorDescription description = {
      name.c_str(), overload.c_str(), static_cast<int>(kind), parameters.data(), parameters.size(),
      tags.data(),  tags.size(),      returns_view,           autocast};
  return trace_id_ = vramcast_operator(&description);
}

}  // namespace vramcast::probe
