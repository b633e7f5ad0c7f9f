#pragma once

#include "proto/trace.pb.h"
#include "simulator/catalogue/nccl_memory.h"

namespace vramcast {

inline pb::Communicator to_message(const Communicator& one) {
  pb::Communicator message;
  message.set_id(one.id);
  message.set_device(one.device);
  message.set_ranks(one.ranks);
  message.set_stride(one.stride);
  message.set_is_first(one.is_first);
  message.set_has_ring(one.has_ring);
  message.set_has_tree(one.has_tree);
  message.set_peer_links(one.peer_links);
  message.set_is_destroyed(one.is_destroyed);
  pb::Communicator::Settings& settings = *message.mutable_settings();
  settings.set_buffer_bytes(one.settings.buffer_bytes);
  settings.set_least_channels(one.settings.least_channels);
  settings.set_most_channels(one.settings.most_channels);
  settings.set_most_peer_channels(one.settings.most_peer_channels);
  settings.set_without_peer_access(one.settings.without_peer_access);
  settings.set_without_switch(one.settings.without_switch);
  settings.set_without_pages(one.settings.without_pages);
  settings.set_connects_at_once(one.settings.connects_at_once);
  return message;
}

inline Communicator from_message(const pb::Communicator& one) {
  const pb::Communicator::Settings& settings = one.settings();
  return {one.id(),
          one.device(),
          one.ranks(),
          one.stride(),
          one.is_first(),
          one.has_ring(),
          one.has_tree(),
          one.peer_links(),
          one.is_destroyed(),
          {settings.buffer_bytes(), settings.least_channels(), settings.most_channels(),
           settings.most_peer_channels(), settings.without_peer_access(), settings.without_switch(),
           settings.without_pages(), settings.connects_at_once()}};
}

}  // namespace vramcast
