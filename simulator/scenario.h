#pragma once

#include <map>
#include <optional>
#include <string>

#include "simulator/catalogue/gpu_catalogue.h"
#include "simulator/loaded_code.h"

namespace vramcast {

// A job's machine and batch size, with all that the job left unset taken from the trace.
struct Scenario {
  const Gpu* gpu;
  Bytes capacity;
  Bytes taken;                                    // by other processes
  std::int64_t batch = 0;                         // 0 only for a trace that does not know its own
  std::map<std::string, std::string> sizes;       // by name, as they were typed
  std::optional<std::string> allocator_settings;  // in place of the traced ones
  LoadedCode loaded;
  bool has_display = false;    // whose usual share is part of `taken`
  Bytes spill;                 // host memory that the driver lends once the card is full
  std::optional<double> link;  // bytes a second between GPUs, in place of the card's own
  std::optional<std::int64_t> nodes;
  std::optional<double> network;  // bytes a second, of each machine
  bool is_as_traced = false;      // the card, so that `taken` has all that a real one lacked
  // The job's own, and in none of this rank's events. A Trial fills it in.
  Bytes outside;

  // An imported recording may not say what card it was made on.
  [[nodiscard]] bool knows_capacity() const { return capacity > Bytes(); }
  [[nodiscard]] Bytes context() const { return gpu->context + loaded.bytes; }
  [[nodiscard]] Bytes available() const { return capacity + spill - taken - context() - outside; }
};

}  // namespace vramcast
