#pragma once

#include <algorithm>

#include "proto/trace.pb.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast {

// The card that a trace was made on, whether or not it is in the catalogue.
inline Gpu gpu_of(const pb::Device& device) {
  const auto listed = std::ranges::find(gpu_catalogue(), device.gpu(), &Gpu::id);
  if (listed != gpu_catalogue().end()) return *listed;
  // A card from someone's own catalogue is described in the trace.
  const bool is_named = device.is_virtual() || !device.gpu().empty();
  if (is_named && !decode_card(device.card())) return find_gpu(device.gpu());
  if (device.capacity_bytes() == 0) return unknown_gpu();
  Card card = decode_card(device.card()).value_or(Card());
  card.name = device.name();
  card.multiprocessors = device.multiprocessors();
  card.threads_per_multiprocessor = device.threads_per_multiprocessor();
  card.unavailable_bytes = card.enforced = 0;
  Gpu gpu = uncatalogued(card);
  if (is_named) gpu.id = device.gpu();
  return gpu;
}

}  // namespace vramcast
