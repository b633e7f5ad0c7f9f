#pragma once

// How far a job is from a run, and whether a replay can get there.

#include "engine/search/evidence.h"

namespace vramcast {

// What the engine of a run would have to add, to answer the job. Nothing if it cannot.
std::optional<Job> rest_of(const Run& run, const Job& job);

// Before Ampere, attention has other kernels, which grow in other ways. And a program that asks for
// its card may do anything.
bool is_rough_on(const Engine& engine, const Scenario& scenario);

// It only orders the sources of one job.
double distance_of(const Source& source, const Gpu& gpu);

// Whether the batch that the trace was told of is the one that its Trainer gives each GPU.
bool is_trainers_batch(const pb::Trace& trace);

}  // namespace vramcast
