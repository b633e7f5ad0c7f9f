#pragma once

// Values for what was never computed. They are the same on every run, and keep a program on its
// normal path: floats lie between 0 and 1, integers are 0, which is a valid index, and the
// elements of a mask are true. Call these within a HostScope.

#include <ATen/core/Tensor.h>

namespace vramcast::probe {

// For a run that tries the other side of the guesses. Leaning high (1), a lone float is as large as
// an untrained model's loss gets, and every choice falls on the same indices. Leaning low (-1), it
// is next to nothing.
void lean_guesses(int leaning);

// Writes the parts of a CUDA tensor that hold no values. A value depends only on its place in the
// storage, so every route to the host gives the same. A lone float, such as a loss, is instead a
// little lower each time, so that nothing stops for want of progress.
void make_up(const at::Tensor& tensor);

// What make_up() would give a source of that layout, written straight into a host tensor.
void make_up_into(const at::Tensor& host, at::IntArrayRef strides, std::int64_t offset,
                  c10::ScalarType source_type);

// A few such values, to try a predicate on.
at::Tensor made_up_sample(c10::ScalarType type);

// Indices below `choices`, with none repeated along `dimension`, and spread so evenly that every
// expert of a mixture gets its share. When few are taken they avoid both ends of the range, where
// vocabularies keep the token that ends a text.
void spread_indices(const at::Tensor& host, std::int64_t choices,
                    std::optional<std::int64_t> dimension);

// The values that go with them, in order along `dimension`.
void ranked_values(const at::Tensor& host, std::optional<std::int64_t> dimension, bool descending);

}  // namespace vramcast::probe
