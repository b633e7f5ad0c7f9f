#pragma once

// Finding a plan's model, and the calls that it names, in a trace.

#include "job/plan.h"
#include "simulator/what_if/checkpoint/regions.h"

namespace vramcast {

// An outermost module with its wrapper, such as DistributedDataParallel, taken off.
std::uint32_t unwrapped(const pb::Trace& trace, std::uint32_t root);

// A plan for that model, with no runs yet.
Plan empty_plan(const Program& program, std::uint32_t model);

PlanMember plan_member(const pb::Trace& trace, std::uint32_t model, std::uint32_t module, int call);

// Both throw InputError, naming the mismatch, if the plan is for no model of the trace.
std::vector<std::uint32_t> find_models(const Program& program, const Plan& plan);  // in order
Selection select_runs(const Program& program, const Plan& plan);

// The forward calls of those models, in order.
std::vector<ModuleCall> passes_through(const Program& program,
                                       std::span<const std::uint32_t> models);

// Whether FSDP gathers and frees the weights of that module, or of any.
bool is_sharded(const pb::Module& module);
bool is_sharded(const pb::Trace& trace);

// Of a Saved event: a plan does not see the function that saves, and so keeps what that reads.
bool is_hidden_from_plans(const Program& program, int saved);

// Of a member, between two of its events: as for Event::planned_call.
std::uint32_t parts_of_call(const Program& program, Treatment treatment, int begin, int end);

}  // namespace vramcast
