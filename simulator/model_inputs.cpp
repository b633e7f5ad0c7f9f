#include "simulator/model_inputs.h"

#include <algorithm>
#include <map>
#include <set>

namespace vramcast {

ModelInputs::ModelInputs(const CallTree& tree) : tree_(tree) {
  struct Root {
    std::vector<int> calls;
    std::int64_t events = 0;
  };
  std::map<std::uint32_t, Root> roots;
  Root* open = nullptr;
  for (int i = 0; i < tree.trace().events_size(); ++i) {
    const pb::Event& event = tree.trace().events(i);
    const Place& place = tree.place(i);
    if (event.has_module_begin() && place.module == 0 && place.phase != pb::BACKWARD) {
      open = &roots[event.module_begin().module()];
      open->calls.push_back(i);
    }
    if (open != nullptr && place.module != 0) ++open->events;
  }
  if (roots.empty()) return;
  calls_ = std::ranges::max_element(roots, {}, [](const auto& one) {
             return one.second.events;
           })->second.calls;
  std::set<std::vector<std::string>> different;
  for (const int call : calls_) {
    if (tree.place(call).phase != pb::VALIDATION) different.insert(shapes_of(call));
  }
  vary_ = different.size() > 1;
}

std::vector<std::string> ModelInputs::shapes_of(int call_event) const {
  std::vector<std::string> shapes;
  for (const TensorUse& use :
       tree_.tensors(tree_.trace().events(call_event).module_begin().arguments())) {
    shapes.push_back(shape_label(tree_.trace(), *use.tensor));
  }
  return shapes;
}

std::vector<std::string> ModelInputs::at(int event) const {
  const auto is_in_step = [&](int call) {
    return tree_.place(call).step == tree_.place(event).step;
  };
  const auto next = std::ranges::upper_bound(calls_, event);
  if (next != calls_.begin() && is_in_step(*(next - 1))) return shapes_of(*(next - 1));
  return next != calls_.end() && is_in_step(*next) ? shapes_of(*next) : std::vector<std::string>();
}

}  // namespace vramcast
