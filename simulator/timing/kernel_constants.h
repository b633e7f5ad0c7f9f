#pragma once

#include "simulator/timing/work.h"

namespace vramcast {

// fitted.toml, which accuracy/fit.py writes. Times are in seconds, and cycles are those of one
// multiprocessor.
struct KernelConstants {
  struct Product {
    double slowdown;  // of the inner loop, against the card's peak
    double feed;      // cycles for each byte of a tile's operands
    double epilogue;  // cycles for each of its results
    double start;     // cycles before the first multiplication
    double passes;    // over memory, at the card's peak
  };
  struct Streaming {
    double passes;
    double cycles;  // for each element
    double run;     // the length of a stretch at which half of the time goes to starting it
    double blocks;  // for each multiprocessor, at which half of the time goes to waiting
  };

  std::array<Product, ProductWork::kNames.size()> plain, tensor;
  std::array<Streaming, StreamingWork::kNames.size()> streaming;

  double shortest_kernel;
  double last_wave;  // how much of a wave's empty part is waited for
  double cache;      // what share of the time is saved on operands that fit in L2
  double overlap;    // the order of the norm that joins the times of arithmetic and of memory
  double unaligned, shortcut, skipped_outputs, layout_passes;
  // Of fp32 products: before Volta, and where half of the lanes also do the integer work.
  double old_lanes, shared_lanes;
  // Below this share of its flagship's power a card slows down, by this exponent.
  double power_knee, power_exponent;

  // Of the host.
  double launch, operator_call;
  double kernel_gap;  // on the GPU, between two kernels that were waiting in a stream
};

KernelConstants parse_kernel_constants(std::string_view toml);
const KernelConstants& kernel_constants();

}  // namespace vramcast
