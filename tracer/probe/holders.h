#pragma once

// Who keeps a saved tensor alive. A free shows only its last holder, but checkpointing and
// offloading release only what autograd alone holds.
//
// Autograd is handed a fresh alias of each tensor that it saves. The storage lives exactly as long
// as it would have, and once its reference count equals the number of those aliases, nothing else
// holds it.

#include <ATen/core/Tensor.h>

namespace vramcast::probe {

// In every thread. The program's own hooks, and checkpointing's, take precedence.
void follow_saved_tensors();

// A program may swap a parameter's data between forward and backward, so autograd must keep the
// parameter itself. Its holders are not followed.
void keep_as_it_is(const at::Tensor& parameter);

// Whether autograd holds any activation. Within a custom function, as a reentrant checkpoint is,
// gradients are off though training goes on, so that counts too.
bool is_awaiting_backward();

// Records the storages whose last other holder has gone since the previous call.
void report_unheld();

}  // namespace vramcast::probe
