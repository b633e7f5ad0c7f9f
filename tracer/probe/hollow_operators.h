#pragma once

// Puts off the CPU's work on weights, so that their storages stay hollow.
//
// A kernel of ours goes in front of each CPU kernel, at the BackendSelect key, which every call
// passes after autograd. An operator that works element by element, or only moves data, is not run
// on a hollow storage: its result is hollow too. If the inputs are exact, the call is kept as the
// result's derivation, with its own seed and copies of its other inputs. Any other operator reads,
// so its inputs are filled first, and it runs as usual. Outside a module's call, floats that come
// of absent weights are not worked out by any operator.
//
// A storage becomes hollow in three ways: a random fill while a module is being built, a tensor of
// a checkpoint, or a copy from the device of what is not known. The first is the only kernel that a
// small program ever meets.
//
// Code that takes a tensor's address sees zeros. vramcast/hollow.py covers numpy(), tolist() and
// the usual ways to save.

#include "tracer/probe/hollow_storages.h"

namespace vramcast::probe {

// What only the Python stack can tell.
struct HollowWitness {
  std::function<bool()> is_building;  // a module, whose weights need not be written
  std::function<bool()> is_in_module_call;
  std::function<void()> on_first_hollow;
  std::function<void()> on_inferred_read;
};

// Call it once, before the program runs.
void put_off_weights(HollowWitness witness);

// A tensor of a checkpoint. `reread` gives it afresh from its file; without, it is absent.
void declare_loaded(const at::Tensor& tensor, std::function<at::Tensor()> reread);

// Whether a random fill of it would now be put off.
bool would_stay_hollow(const at::Tensor& tensor);

// Before a copy of unknown values from the device. True if they need not be written, and then a
// HollowCopy must live while it runs.
bool leave_hollow(const at::Tensor& destination);

struct HollowCopy {
  HollowCopy();
  HollowCopy(const HollowCopy&) = delete;
  HollowCopy& operator=(const HollowCopy&) = delete;
  ~HollowCopy();
};

// It is about to be saved, so it gets its values if they are exact. Returns whether it comes from a
// checkpoint that is absent.
bool prepare_saving(const at::Tensor& tensor);

// The program is about to look at its values, past any operator.
void read_on_host(const at::Tensor& tensor);

}  // namespace vramcast::probe
