#pragma once

// Storages on the host whose pages are left untouched. A model that is built or loaded on the CPU
// is usually only cast and moved, and the virtual device reads no weights. So they get their values
// only if the program computes with them there.
//
// This is the table of such storages. hollow_operators.h keeps it true as operators run.

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <optional>

namespace vramcast::probe {

// From the most certain to the least.
enum class Provenance : std::uint8_t {
  kExact,     // what the program would have had
  kDevice,    // from the virtual device, which never computed it
  kAbsent,    // of a checkpoint that is not here
  kInferred,  // a model with such weights has computed it
};

// How to work out a whole storage. It refers to none of the program's, so no later write alters it.
struct Derivation {
  std::function<at::Storage()> run;
  std::int64_t operators = 1;
};

struct Hollow {
  Provenance provenance = Provenance::kExact;
  std::shared_ptr<const Derivation> derivation;  // only of what is exact
  // It is then listed only for its provenance, or as a mapped file that a copy need not read.
  bool has_values = false;
};

// Smaller ones are not worth it.
inline constexpr size_t kLeastHollowBytes = size_t{64} << 10U;

std::optional<Hollow> hollow_of(const at::Tensor& tensor);

// Of the tensor's whole storage. One without values gives its pages back.
void set_hollow(const at::Tensor& tensor, const Hollow& hollow);
void forget_hollow(const at::Tensor& tensor);

// Gives it its values, if it has none.
void fill_hollow(const at::Tensor& tensor);

// The first random or made-up tensors are really written, so a small program runs exactly as it
// would untraced. False, and the tensor is counted, while those come to little.
bool is_past_allowance(const at::Tensor& tensor);

bool covers_storage(const at::Tensor& tensor);

// A large buffer of floats that nothing has filled, such as an optimizer on the host gathers into.
bool is_unused_buffer(const at::Tensor& tensor);

// Whether a large dense tensor is zeros, in private memory that was never written.
bool is_untouched(const at::Tensor& tensor);

// Makes a dense tensor's bytes zeros, without pages where they are private memory.
void release_pages(const at::Tensor& tensor);

}  // namespace vramcast::probe
