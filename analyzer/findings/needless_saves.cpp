// What autograd saves though it need not.

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "analyzer/findings/checks.h"
#include "base/text.h"

namespace vramcast {
namespace {

// Its input is saved by it alone and read by nothing else, and its result is saved anyway.
void find_could_be_in_place(const Analysis& analysis, FindingList& found) {
  const Dataflow& flow = analysis.flow;
  const auto is_forward = [&](CallId op) { return flow.calls().of(op).task == CallId::kNone; };
  std::vector<Release> releases;
  std::vector<StorageId> results;
  for (const CallId op : flow.operators()) {
    const Call& call = analysis.program.call(op);
    if (!call.is(Trait::kCanWorkInPlace)) continue;
    const std::vector<StorageId> inputs = flow.inputs(op);
    const std::vector<StorageId> outputs = flow.outputs(op);
    if (inputs.size() != 1 || outputs.size() != 1 || flow[inputs[0]].role ||
        flow.savers(inputs[0]) != std::vector{op} || flow.savers(outputs[0]).empty() ||
        !flow.writers(outputs[0]).empty() ||
        std::ranges::count_if(flow.readers(inputs[0]), is_forward) > 1) {
      continue;
    }
    releases.push_back({inputs[0], call.end_event});
    results.push_back(outputs[0]);
  }
  const Crowd crowd = largest_crowd(analysis, results);
  if (!matters(analysis, crowd.bytes)) return;
  const MadeAt line = made_at(analysis, crowd.storages);
  const StorageId largest = largest_of(analysis, crowd.storages);
  const std::string built_at = building_line(analysis.program, flow[largest].born);
  found.push_back(
      {.id = "could-be-in-place",
       .source = line.innermost,
       .text = fmt::format("{} saves its input, and the next layer saves its result: {} in {}. "
                           "In place, they would be one tensor.",
                           analysis.program.call(flow.maker(largest)).op->name(),
                           to_string(crowd.bytes), counted(std::ssize(crowd.storages), "call")),
       .remedy = "Give the activation `inplace=True`.",
       .gravity = Gravity::kCost,
       .kept_at = built_at.empty() ? line.source : built_at,
       .keeper = "autograd, for the activation",
       .releases = std::move(releases),
       .is_in_library = line.is_library});
  std::set<std::string> places;
  for (const StorageId result : crowd.storages) {
    const std::string built = building_line(analysis.program, flow[result].born);
    places.insert(built.empty() ? made_at(analysis, std::span(&result, 1)).innermost : built);
  }
  name_other_places(std::move(places), found.back());
}

// The share of its size that each cast of a frozen weight has; nothing if it is used otherwise.
std::optional<double> narrowing_of(const Analysis& analysis, StorageId weight,
                                   std::span<const StorageId> casts) {
  const auto uses = std::ranges::count_if(analysis.flow.readers(weight), [&](CallId op) {
    return analysis.flow.calls().of(op).begin_event >=
           analysis.flow.calls().of(analysis.flow.maker(casts[0])).begin_event;
  });
  const Bytes whole = analysis.program.allocation(weight).bytes;
  const Bytes cast = analysis.program.allocation(casts[0]).bytes;
  if (uses > std::ssize(casts) || cast >= whole) return std::nullopt;
  return static_cast<double>(cast.count()) / static_cast<double>(whole.count());
}

void find_frozen_casts(const Analysis& analysis, FindingList& found) {
  const Program& program = analysis.program;
  std::map<StorageId, std::vector<StorageId>> by_weight;
  for (const Call& call : program.calls()) {
    if (!call.is(Trait::kConverts) || call.place.module == 0 || call.results->storages().empty())
      continue;
    const TensorUse source = program.first_tensor(call.begin->arguments());
    const StorageId cast{call.results->storages(0)};
    if (analysis.flow[source.storage].role == pb::Role::PARAMETER &&
        !source.tensor->requires_grad() && cast != StorageId::kNone) {
      by_weight[source.storage].push_back(cast);
    }
  }
  std::vector<Release> releases;
  std::vector<StorageId> weights;
  std::vector<StorageId> all_casts;
  for (const auto& [weight, casts] : by_weight) {
    const std::optional<double> share = narrowing_of(analysis, weight, casts);
    if (!share) continue;
    weights.push_back(weight);
    releases.push_back({weight, 0, *share});
    std::ranges::copy(casts, std::back_inserter(all_casts));
  }
  if (!matters(analysis, total_of(analysis, weights))) return;
  std::ranges::copy(never_made(all_casts), std::back_inserter(releases));
  const StorageId cast = largest_of(analysis, all_casts);
  found.push_back(
      {.id = "frozen-cast",
       .source = made_at(analysis, all_casts).source,
       .text = fmt::format(
           "Frozen weights take {}, and are only ever used as narrower copies, such as {}.",
           to_string(total_of(analysis, weights)), shape_of(analysis, cast)),
       .remedy = "Load or cast the frozen weights in the type that autocast uses, and leave the "
                 "trained ones in float32.",
       .kept_at = building_line(program, analysis.flow[cast].born),
       .keeper = "the layer",
       .releases = std::move(releases)});
}

// Gradients that are stored and never read, and the operators that serve only those.
class UnreadGradients {
 public:
  explicit UnreadGradients(const Analysis& analysis)
      : analysis_(analysis),
        program_(analysis.program),
        flow_(analysis.flow),
        is_vain_(program_.allocations().size()),
        is_vain_call_(program_.calls().size()) {
    std::map<StorageId, bool> is_read;
    for (const Declaration& one : program_.declarations()) {
      if (one.kind != pb::Role::GRADIENT) continue;
      const auto [known, is_new] = is_read.try_emplace(one.tensor.storage);
      if (is_new) known->second = may_be_read(one.tensor.storage);
      arrivals_[one.parameter.storage].emplace_back(one.event, known->second);
      if (is_new && !known->second) gradients_.push_back(one.tensor.storage);
    }
    if (gradients_.empty()) return;
    for (size_t id = 1; id < program_.calls().size(); ++id) follow(static_cast<CallId>(id));
  }

  void report(FindingList& found) const {
    std::vector<StorageId> storages = gradients_;
    std::vector<Release> releases = never_made(gradients_);
    const auto is_vain = [&](CallId op) { return is_vain_call_[index_of(op)]; };
    for (const StorageId storage :
         gradients_.empty() ? std::span<const StorageId>() : flow_.storages()) {
      const StorageFacts& tensor = flow_[storage];
      const CallId forward = flow_.calls().of(flow_.calls().at(tensor.born).task).forward;
      if (!tensor.role && tensor.shape != nullptr && is_vain(flow_.calls().of(forward).statement)) {
        releases.push_back({storage, 0});
      } else if (tensor.let_go < tensor.freed &&
                 std::ranges::all_of(flow_.savers(storage), is_vain)) {
        releases.push_back({storage, tensor.let_go});
        storages.push_back(storage);
      }
    }
    const Crowd crowd = largest_crowd(analysis_, storages);
    if (!matters(analysis_, crowd.bytes)) return;
    const MadeAt line = made_at(analysis_, crowd.storages);
    const StorageId weight = flow_[largest_of(analysis_, gradients_)].parameter;
    std::vector<CallId> uses = flow_.readers(weight);
    std::erase_if(uses, [&](CallId op) { return program_.call(op).place.module == 0; });
    found.push_back(
        {.id = "unread-gradients",
         .source = line.source,
         .text = fmt::format(
             "Gradients are computed that nothing reads, such as that of `{}`. With "
             "what is saved for them, they take {}.",
             entry(program_.trace().strings(), flow_[weight].name), to_string(crowd.bytes)),
         .remedy = "Call `requires_grad_(False)` on what does not train, and `.detach()` what "
                   "it should not be trained through.",
         .kept_at =
             uses.empty() ? "" : building_line(program_, program_.call(uses.back()).end_event),
         .keeper = "autograd, for the module",
         .releases = std::move(releases)});
  }

 private:
  [[nodiscard]] bool may_be_read(StorageId gradient) const {
    const std::vector<int>& ends = program_.step_ends();
    if (ends.empty() || flow_[gradient].born > ends.back()) return true;
    return std::ranges::any_of(flow_.readers(gradient), [&](CallId op) {
      return !program_.call(flow_.calls().of(op).node).is(Trait::kStoresGradient) &&
             !program_.call(op).is(Trait::kOverwrites) &&
             flow_.calls().of(op).begin_event > stored_at(gradient);
    });
  }

  [[nodiscard]] int stored_at(StorageId gradient) const {
    return program_.call(flow_.calls().at(flow_[gradient].born).node).end_event;
  }

  [[nodiscard]] bool is_vain(StorageId storage, int event) const {
    const auto arrivals = arrivals_.find(storage);
    if (arrivals == arrivals_.end()) return is_vain_[index_of(storage)];
    const auto next = std::ranges::lower_bound(arrivals->second, std::pair(event, false));
    return next != arrivals->second.end() && !next->second;
  }

  // It is if all of its arguments that need a gradient are.
  void follow(CallId id) {
    const Nesting& nesting = flow_.calls().of(id);
    const Call& call = program_.call(id);
    if (nesting.statement != id || nesting.task != CallId::kNone || !call.begin->grad_enabled())
      return;
    std::vector<TensorUse> given = program_.tensors(call.begin->arguments());
    std::erase_if(given, [](const TensorUse& one) { return !one.tensor->requires_grad(); });
    const bool is_all_vain =
        !given.empty() && std::ranges::all_of(given, [&](const TensorUse& one) {
          return is_vain(one.storage, nesting.begin_event);
        });
    is_vain_call_[index_of(id)] = is_all_vain;
    if (flow_.calls().only_views(id)) return;
    for (const std::uint32_t storage : call.results->storages())
      is_vain_[storage] = is_all_vain && storage != 0;
  }

  const Analysis& analysis_;
  const Program& program_;
  const Dataflow& flow_;
  std::vector<StorageId> gradients_;
  std::map<StorageId, std::vector<std::pair<int, bool>>> arrivals_;  // by weight: when, and if read
  std::vector<bool> is_vain_, is_vain_call_;
};

}  // namespace

void check_needless_saves(const Analysis& analysis, FindingList& found) {
  find_could_be_in_place(analysis, found);
  find_frozen_casts(analysis, found);
  // An extension's or a compiled optimizer reads gradients in no operator, as does a graph.
  const Program& program = analysis.program;
  const auto is_unseen = [&](int event) {
    return program.place(event).phase != pb::FORWARD &&
           program.place(event).phase != pb::BACKWARD &&
           analysis.flow.calls().at(event).statement == CallId::kNone;
  };
  if (!program.has(pb::Event::kCapture) && !program.has_operator(Trait::kCompiled) &&
      std::ranges::none_of(program.events_of(pb::Event::kKernel), is_unseen)) {
    UnreadGradients(analysis).report(found);
  }
}

}  // namespace vramcast
