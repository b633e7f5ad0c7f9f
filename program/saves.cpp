#include "program/saves.h"

#include <algorithm>
#include <unordered_map>

namespace vramcast {

class Saves::Pairing {
 public:
  Pairing(const Program& program, Saves& found)
      : program_(program), found_(found), open_(program.allocations().size()) {}

  void read(int i) {
    const pb::Event& event = program_.trace().events(i);
    if (event.has_saved()) return save(i, event.saved().tensor());
    if (event.has_saved_released()) return release(i, event);
    const pb::OperatorBegin& call = event.operator_begin();
    if (call.has_sequence() && entry(program_.trace().operators(), call.operator_()).kind() ==
                                   pb::Operator::BACKWARD_NODE) {
      last_begun_[call.sequence()] = i;
    }
  }

 private:
  void save(int i, const pb::Operands& tensor) {
    if (tensor.storages().empty() || tensor.storages(0) == 0) return;
    CallId saver = program_.place(i).call;
    while (saver != CallId::kNone && !program_.call(saver).begin->has_sequence()) {
      saver = program_.call(saver).place.call;
    }
    open_[tensor.storages(0)].push_back(found_.by_event_[i] =
                                            static_cast<std::uint32_t>(found_.saves_.size()));
    found_.saves_.push_back({i, saver});
  }

  [[nodiscard]] int last_read(std::uint32_t index) const {
    const SavedTensor& save = found_.saves_[index];
    if (save.saver == CallId::kNone) return 0;
    const auto begun = last_begun_.find(program_.call(save.saver).begin->sequence());
    return begun != last_begun_.end() && begun->second > save.event ? begun->second : 0;
  }

  void release(int i, const pb::Event& event) {
    std::vector<std::uint32_t>& open = open_[event.saved_released()];
    auto chosen = std::find_if(open.rbegin(), open.rend(), [&](std::uint32_t index) {
      return event.save() != 0 &&
             program_.trace().events(found_.saves_[index].event).save() == event.save();
    });
    if (chosen == open.rend()) {
      chosen =
          std::max_element(open.rbegin(), open.rend(), [&](std::uint32_t one, std::uint32_t other) {
            return last_read(one) < last_read(other);
          });
    }
    if (chosen == open.rend()) return;
    found_.saves_[*chosen].last_read = last_read(*chosen);
    found_.by_event_[i] = *chosen;
    open.erase(std::next(chosen).base());
  }

  const Program& program_;
  Saves& found_;
  std::vector<std::vector<std::uint32_t>> open_;      // by storage
  std::unordered_map<std::int64_t, int> last_begun_;  // events, by a node's sequence number
};

Saves::Saves(const Program& program) : by_event_(program.trace().events_size()) {
  Pairing pairing(program, *this);
  for (int i = 0; i < program.trace().events_size(); ++i) pairing.read(i);
}

const SavedTensor* Saves::at(int event) const {
  return by_event_[event] == 0 ? nullptr : &saves_[by_event_[event]];
}

}  // namespace vramcast
