#include "simulator/what_if/reference_counts.h"

namespace vramcast {

NewSave ReferenceCounts::save(const NewTensor& tensor) {
  if (!out_.is_alive(tensor.storage)) return {};
  pb::Event& saved = out_.add();
  *saved.mutable_saved()->mutable_tensor() = out_.operands({&tensor, 1});
  return count(saved);
}

NewSave ReferenceCounts::count(pb::Event& saved) {
  const auto& storages = saved.saved().tensor().storages();
  const NewSave save = {NewStorage{storages.empty() ? 0 : storages[0]}, out_.unused_save()};
  saved.set_save(save.number);
  ++holders(save.storage).saves;
  return save;
}

void ReferenceCounts::release(NewSave save) {
  if (!out_.is_alive(save.storage)) return;
  --holders(save.storage).saves;
  pb::Event& released = out_.add();
  released.set_saved_released(static_cast<std::uint32_t>(save.storage));
  released.set_save(save.number);
  settle(save.storage);
}

void ReferenceCounts::take_over(NewStorage storage) {
  holders(storage).program = false;
  pin(storage);
}

void ReferenceCounts::unpin(NewStorage storage) {
  --holders(storage).pins;
  settle(storage);
}

void ReferenceCounts::let_go(NewStorage storage) {
  holders(storage).program = false;
  settle(storage);
}

void ReferenceCounts::report_unheld(NewStorage storage) {
  Holders& held = holders(storage);
  if (!out_.is_alive(storage) || held.pins > 0 || std::exchange(held.is_reported, true)) return;
  out_.add().set_unheld(static_cast<std::uint32_t>(storage));
}

ReferenceCounts::Holders& ReferenceCounts::holders(NewStorage storage) {
  const auto index = static_cast<size_t>(storage);
  if (index >= holders_.size()) holders_.resize(index + 1);
  return holders_[index];
}

void ReferenceCounts::settle(NewStorage storage) {
  const Holders& held = holders(storage);
  if (held.program || held.pins > 0) return;
  if (held.saves > 0) return report_unheld(storage);
  out_.free(storage);
}

}  // namespace vramcast
