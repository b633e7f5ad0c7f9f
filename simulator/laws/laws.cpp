#include "simulator/laws/laws.h"

#include <algorithm>
#include <array>

#include "base/input_error.h"
#include "base/limits.h"
#include "job/recipe.h"
#include "job/values.h"
#include "proto/trace_tables.h"

namespace vramcast {

std::optional<int> size_index(const pb::Trace& trace, std::string_view name) {
  const auto& sizes = trace.further_runs().sizes();
  const auto found = std::ranges::find(sizes, name, &pb::FurtherRuns::Size::name);
  return found == sizes.end() ? std::nullopt : std::optional<int>(found - sizes.begin());
}

const Law* law_of(const pb::Trace& trace, const pb::Allocate& request, std::optional<int> size) {
  if (!size || request.growth() == 0) return nullptr;
  const Law& law = entry(trace.further_runs().growths(), request.growth()).laws(*size);
  return law.coefficients().empty() ? nullptr : &law;
}

double factor_at(const Law& law, double value) {
  double factor = 0;
  for (int i = degree_of(law); i >= 0; --i) factor = factor * value + law.coefficients(i);
  return std::max(factor, 0.0);
}

std::vector<OtherSize> other_sizes(const pb::Trace& trace,
                                   const std::map<std::string, std::string>& asked) {
  std::vector<OtherSize> sizes;
  for (const auto& [name, text] : asked) {
    const std::optional<int> index = size_index(trace, name);
    if (!index) {
      const auto traced = named_sizes(trace.provenance().recipe());
      if (traced.contains(name) && traced.at(name) == text) continue;
      throw InputError(
          "the trace has no laws for {0}, so another value needs --retrace. `trace run --scale "
          "{0}=N -- python train.py --{0} {{{0}}}` measures them",
          name);
    }
    const std::int64_t value = parse_count(text, "--scale " + name, kLargestBatch);
    const std::int64_t traced = trace.further_runs().sizes(*index).value();
    if (value == traced) continue;
    sizes.push_back(
        {name, *index, value, static_cast<double>(value) / static_cast<double>(traced)});
  }
  return sizes;
}

// Thor, at 11.0, is a Blackwell like the B200, but PyTorch picks its attention as for a 5090.
std::span<const Architecture> architectures() {
  static constexpr auto kAll = std::to_array<Architecture>({{0, "t4"},
                                                            {80, "a100-40gb"},
                                                            {86, "3090"},
                                                            {89, "4090"},
                                                            {90, "h100"},
                                                            {100, "b200"},
                                                            {110, "5090"}});
  return kAll;
}

const Architecture& architecture_of_card(std::int64_t compute_capability) {
  const auto all = architectures();
  return *(std::ranges::upper_bound(all.subspan(1), compute_capability, {}, &Architecture::from) -
           1);
}

const pb::FurtherRuns::Variant* variant_for(const pb::Trace& trace,
                                            std::int64_t compute_capability) {
  for (const pb::FurtherRuns::Variant& one : trace.further_runs().cards()) {
    if (&architecture_of_card(one.compute_capability()) ==
        &architecture_of_card(compute_capability))
      return &one;
  }
  return nullptr;
}

}  // namespace vramcast
