#include "analyzer/categories.h"

#include <algorithm>

#include "base/text.h"

namespace vramcast {
namespace {

Category of_role(pb::Role::Kind role) {
  switch (role) {
    case pb::Role::PARAMETER:
      return Category::kParameters;
    case pb::Role::BUFFER:
      return Category::kBuffers;
    case pb::Role::GRADIENT:
      return Category::kGradients;
    case pb::Role::OPTIMIZER_STATE:
      return Category::kOptimizerState;
    default:
      return Category::kInputs;
  }
}

bool outlives_its_step(const Dataflow& flow, StorageId storage) {
  const Program& program = flow.program();
  const StorageFacts& tensor = flow[storage];
  return tensor.freed == program.trace().events_size() ||
         program.place(tensor.freed).step > program.place(tensor.born).step;
}

Category unsaved_category(const Dataflow& flow, StorageId storage) {
  return outlives_its_step(flow, storage) ? Category::kOther : Category::kTemporaries;
}

// Hooks, such as a checkpoint's, hide from the trace what autograd saves. That is what only the
// backward pass frees, or makes again.
bool is_saved_by_hooks(const Dataflow& flow, StorageId storage) {
  const Call& maker = flow.program().call(flow.maker(storage));
  if (maker.place.phase == pb::FORWARD) {
    return !outlives_its_step(flow, storage) &&
           flow.calls().at(flow[storage].freed).task != CallId::kNone;
  }
  return maker.place.phase == pb::BACKWARD && maker.begin->grad_enabled() &&
         std::ranges::any_of(flow.readers(storage), [&](CallId reader) {
           return !flow.program().call(reader).begin->grad_enabled();
         });
}

Category by_use(const Dataflow& flow, StorageId storage) {
  const Program& program = flow.program();
  const StorageFacts& tensor = flow[storage];
  // An imported recording knows nothing of what a block is for.
  if (program.trace().provenance().source() != pb::Provenance::TRACED) return Category::kOther;
  const Call& producer = program.call(program.producer(storage));
  const bool is_dispatched =
      flow.maker(storage) != CallId::kNone && flow.calls().is_statement(flow.maker(storage));
  if (is_dispatched && tensor.shape == nullptr) return Category::kWorkspaces;
  if (is_upload(program, producer) && tensor.last_use != 0 &&
      (producer.place.phase != pb::SETUP || tensor.freed < program.trace().events_size())) {
    return Category::kInputs;
  }
  return tensor.saved_until != 0 || is_saved_by_hooks(flow, storage)
             ? Category::kActivations
             : unsaved_category(flow, storage);
}

bool may_keep_cache(const pb::Module& module) {
  const std::string name = lower_case(module.class_name());
  return std::ranges::any_of(std::array{"attention", "attn", "cache"},
                             [&](const char* part) { return name.find(part) != name.npos; });
}

// What attention's own code appends to or writes into, by batch, head, position and feature, and
// what the program still holds when the model has returned.
std::vector<StorageId> key_value_caches(const Dataflow& flow) {
  const Program& program = flow.program();
  std::vector<bool> attends = {false};
  for (const pb::Module& one : program.trace().modules()) attends.push_back(may_keep_cache(one));
  std::vector<ModuleCall> models;
  std::ranges::copy_if(program.module_calls(), std::back_inserter(models),
                       &ModuleCall::is_outermost);
  std::vector<StorageId> caches;
  for (const Call& call : program.calls()) {
    if (!attends[call.place.module] || call.place.phase == pb::BACKWARD ||
        (!call.is(Trait::kJoins) && !call.is(Trait::kInPlace))) {
      continue;
    }
    const std::optional<size_t> model = call_around(models, call.end_event);
    for (const TensorUse& use : program.tensors(*call.results)) {
      if (model && use.storage != StorageId::kNone && use.tensor->sizes_size() == 4 &&
          flow[use.storage].role != pb::Role::PARAMETER &&
          flow[use.storage].let_go > models[*model].end &&
          (call.is(Trait::kJoins) || flow[use.storage].born < models[*model].begin)) {
        caches.push_back(use.storage);
      }
    }
  }
  return caches;
}

}  // namespace

Categories::Categories(const Dataflow& flow) : flow_(flow), first_{Category::kWorkspaces} {
  const Program& program = flow.program();
  for (const StorageId storage : flow.storages()) {
    const bool is_cast = flow[storage].is_cached_cast();
    first_.push_back(is_cast ? Category::kWeightCasts : by_use(flow, storage));
  }
  for (const Call& call : program.calls()) {
    if (!call.is(Trait::kCommunicates)) continue;
    for (const pb::Operands* operands : {&call.begin->arguments(), call.results}) {
      for (const std::uint32_t id : operands->storages()) first_[id] = Category::kCommunication;
    }
  }
  for (const int event : program.events_of(pb::Event::kLibraryCall)) {
    first_[program.trace().events(event).library_call().workspace()] = Category::kWorkspaces;
  }
  for (const StorageId storage : flow.storages()) {
    if (flow[storage].role) first_[index_of(storage)] = of_role(*flow[storage].role);
  }
  for (const StorageId storage : key_value_caches(flow)) {
    first_[index_of(storage)] = Category::kKeyValueCache;
  }
}

Category Categories::of(StorageId storage, int event) const {
  const bool has_lapsed = of(storage) == Category::kActivations &&
                          flow_[storage].saved_until != 0 && event > flow_[storage].saved_until &&
                          flow_[storage].let_go == flow_[storage].freed;
  return has_lapsed ? unsaved_category(flow_, storage) : of(storage);
}

bool is_upload(const Program& program, const Call& call) {
  if (!call.is(Trait::kConverts)) return false;
  const std::vector<TensorUse> source = program.tensors(call.begin->arguments());
  return !source.empty() && !source[0].tensor->has_device();
}

}  // namespace vramcast
