#include "simulator/what_if/checkpoint/host_copies.h"

namespace vramcast {

void HostCopies::store(SaveId id, const Save& save, int version) {
  Copy& copy = copies_[{save.owner, save.tensor.storage, version}];
  by_save_[id] = &copy;
  if (copy.users++ > 0) return;
  const pb::Tensor* whole = facts_[save.tensor.storage].whole;
  copy.original = {whole != nullptr ? *whole : *save.tensor.tensor,
                   out_.bound(save.tensor.storage)};
  out_.begin_operator("vramcast::offload", {&copy.original, 1});
  out_.launch("Memcpy DtoH", out_.request_of(copy.original.storage).stream());
  out_.end_operator({});
}

NewStorage HostCopies::fetch(SaveId id) {
  Copy& copy = *by_save_.at(id);
  if (copy.fetched != NewStorage::kNone) return copy.fetched;
  const pb::Allocate& request = out_.request_of(copy.original.storage);
  out_.begin_operator("vramcast::fetch", {});
  const NewTensor made = {copy.original.shape,
                          out_.allocate(Bytes(request.bytes()), copy.original.storage)};
  out_.launch("Memcpy HtoD", request.stream());
  out_.end_operator({&made, 1});
  return copy.fetched = made.storage;
}

void HostCopies::release(SaveId id) {
  const auto found = by_save_.extract(id);
  if (!found || --found.mapped()->users > 0) return;
  counts_.let_go(std::exchange(found.mapped()->fetched, NewStorage::kNone));
}

}  // namespace vramcast
