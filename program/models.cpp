#include "program/models.h"

#include <algorithm>
#include <map>
#include <set>

namespace vramcast {
namespace {

std::uint32_t root_of(const pb::Trace& trace, std::uint32_t module) {
  while (const std::uint32_t parent = entry(trace.modules(), module).parent()) module = parent;
  return module;
}

int outermost_end(const Program& program, int event) {
  for (CallId id = program.place(event).call; id != CallId::kNone;
       id = program.call(id).place.call) {
    event = program.call(id).end_event;
  }
  return event;
}

int placed_at(const Program& program, const Model& model, int first_call) {
  int last = 0;
  for (const Weights* weights : {&model.parameters, &model.buffers}) {
    for (const Weight* one : *weights)
      last = std::max(last, program.allocation(one->use.storage).event);
  }
  return std::min(outermost_end(program, last) + 1, first_call);
}

bool works_on_gpu(const Program& program, const ModuleCall& call) {
  const auto has_any = [&](pb::Event::KindCase kind) {
    return !program.events_of(kind, call.begin, call.end + 1).empty();
  };
  return std::ranges::any_of(call.arguments->storages(), std::identity()) ||
         has_any(pb::Event::kOperatorBegin) || has_any(pb::Event::kCapture) ||
         has_any(pb::Event::kAllocate);
}

}  // namespace

Bytes Weight::bytes() const {
  return Bytes(element_count(*use.tensor)).times(use.tensor->element_bytes());
}

Models::Models(const Program& program) : program_(program) {
  find_calls();
  std::set<Address> given_gradients;
  for (const Declaration& one : program.declarations()) {
    if (one.kind == pb::Role::GRADIENT) given_gradients.insert(address_of(one.parameter));
  }
  const auto is_reached = [&](const Weight* one) {
    return given_gradients.contains(address_of(one->use));
  };
  std::vector<std::uint32_t> thrown_away;
  for (Model& model : declared_models()) {
    if (is_thrown_away(model)) {
      thrown_away.push_back(model.root);
      continue;
    }
    parameters_.insert(parameters_.end(), model.parameters.begin(), model.parameters.end());
    if (model.root != 0 && std::ranges::any_of(model.parameters, &Weight::is_trainable)) {
      trained_.push_back(std::move(model));
    }
  }
  // A teacher may require gradients and never get one.
  if (std::ranges::any_of(parameters_, is_reached)) {
    std::erase_if(trained_, [&](const Model& model) {
      return std::ranges::none_of(model.parameters, is_reached);
    });
  }
  find_loose_parameters();
  find_main_calls(thrown_away);
}

const Model* Models::trained_at(std::uint32_t root) const {
  const auto found = std::ranges::find(trained_, root, &Model::root);
  return found == trained_.end() ? nullptr : &*found;
}

std::int64_t Models::parameter_count() const {
  std::uint64_t elements = 0;
  for (const Weight* one : parameters_) {
    elements += static_cast<std::uint64_t>(element_count(*one->use.tensor));
  }
  for (const TensorUse& one : loose_) {
    elements += static_cast<std::uint64_t>(element_count(*one.tensor));
  }
  return static_cast<std::int64_t>(elements);
}

// DataParallel calls its replicas on threads of their own.
void Models::find_calls() {
  int replicated_until = -1;
  for (const ModuleCall& call : program_.module_calls()) {
    if (!call.is_outermost || call.phase == pb::BACKWARD || call.begin < replicated_until ||
        !works_on_gpu(program_, call)) {
      continue;
    }
    calls_.push_back(call);
    if (entry(program_.trace().modules(), call.module).class_name() == "DataParallel") {
      replicated_until = call.end;
    }
  }
}

// A model's weights are declared just before its first call, and again if it has been moved or cast
// since. Then the later ones count.
std::vector<Model> Models::declared_models() {
  const pb::Trace& trace = program_.trace();
  std::vector<Model> models;
  std::map<std::uint32_t, size_t> by_root;
  std::map<std::pair<std::uint32_t, std::uint32_t>, Weight*> by_name;
  std::set<Address> seen;
  for (const Declaration& one : program_.declarations()) {
    if (!one.is_weight() || one.tensor.storage == StorageId::kNone ||
        !seen.insert(address_of(one.tensor)).second) {
      continue;
    }
    const auto later = program_.module_calls(one.event, trace.events_size());
    const std::uint32_t root = later.empty() ? 0 : root_of(trace, later.front().module);
    const auto [place, is_new] = by_root.try_emplace(root, models.size());
    Model& model = is_new ? models.emplace_back(Model{root}) : models[place->second];
    model.placed = later.empty() ? one.event : later.front().begin;
    Weight*& weight = by_name[{root, one.role->name()}];
    if (weight == nullptr || program_.allocation(weight->use.storage).free_event > one.event) {
      weight = &weights_.emplace_back(Weight{entry(trace.strings(), one.role->name())});
      (one.kind == pb::Role::PARAMETER ? model.parameters : model.buffers).push_back(weight);
    }
    weight->use = one.tensor;
  }
  for (Model& model : models) model.placed = placed_at(program_, model, model.placed);
  return models;
}

bool Models::is_thrown_away(const Model& model) const {
  int gone = 0;
  for (const Weight* one : model.parameters) {
    gone = std::max(gone, program_.allocation(one->use.storage).free_event);
  }
  const auto later = std::ranges::upper_bound(calls_, gone, {}, &ModuleCall::begin);
  const auto is_own = [&](const ModuleCall& call) {
    return root_of(program_.trace(), call.module) == model.root;
  };
  const int first_update = program_.start_of(pb::OPTIMIZER);
  return gone > 0 && gone < first_update && first_update < program_.trace().events_size() &&
         later != calls_.end() && std::none_of(later, calls_.end(), is_own);
}

void Models::find_loose_parameters() {
  const std::vector<int>& ends = program_.step_ends();
  if (ends.empty()) return;
  std::set<Address> seen;
  for (const Weight* one : parameters_) seen.insert(address_of(one->use));
  for (const Declaration& one : program_.declarations()) {
    const Allocation& allocation = program_.allocation(one.parameter.storage);
    const bool is_lasting = allocation.free_event > ends.back() && allocation.event < ends.front();
    if (one.is_for_parameter() && is_lasting && seen.insert(address_of(one.parameter)).second) {
      loose_.push_back(one.parameter);
    }
  }
}

// A search for the batch size that fits does not count.
void Models::find_main_calls(const std::vector<std::uint32_t>& thrown_away) {
  const int first = program_.end_of_probing();
  const auto counts = [&](const ModuleCall& call) {
    return call.begin >= first &&
           std::ranges::count(thrown_away, root_of(program_.trace(), call.module)) == 0;
  };
  std::ranges::copy_if(calls_, std::back_inserter(main_calls_), counts);
  std::map<std::uint32_t, std::int64_t> events;
  for (const ModuleCall& call : main_calls_) events[call.module] += call.end - call.begin;
  const auto main = std::ranges::max_element(events, {}, [](auto one) { return one.second; });
  std::erase_if(main_calls_, [&](const ModuleCall& call) { return call.module != main->first; });
}

}  // namespace vramcast
