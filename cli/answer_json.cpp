#include "cli/answer_json.h"

#include "cli/time_text.h"
#include "cli/trace_view.h"

namespace vramcast::cli {
namespace {

Json to_json(const OutOfMemory& oom) {
  return {{"step", oom.site.step},
          {"phase", oom.site.phase},
          {"module", or_null(oom.site.module)},
          {"operator", or_null(oom.site.op)},
          {"source", or_null(oom.site.source)},
          {"requested_bytes", oom.request.requested.count()},
          {"allocated_bytes", oom.request.allocated.count()},
          {"reserved_bytes", oom.request.reserved.count()},
          {"private_pool_bytes", oom.request.private_pools.count()},
          {"free_bytes", oom.request.free.count()},
          {"device", oom.request.device},
          {"shapes", oom.shapes}};
}

Json to_json(const WorstStep& worst) {
  return {{"step", worst.site.step}, {"phase", worst.site.phase}, {"shapes", worst.shapes}};
}

Json with_peaks(Json object, const Prediction& prediction, const DevicePeaks& peaks) {
  object.update({{"peak_allocated_bytes", peaks.allocated.count()},
                 {"peak_reserved_bytes", peaks.reserved.count()},
                 {"peak_device_bytes", prediction.on_device(peaks).count()}});
  return object;
}

Json devices_of(const Prediction& prediction) {
  Json devices = Json::array();
  for (const DevicePeaks& peaks : prediction.devices) {
    devices.push_back(with_peaks({{"device", peaks.device}}, prediction, peaks));
  }
  return devices;
}

Json ranks_of(const Prediction& prediction) {
  Json kinds = Json::array();
  for (const RankVerdict& kind : prediction.ranks) {
    kinds.push_back({{"ranks", kind.ranks},
                     {"verdict", verdict_name(kind.verdict)},
                     {"peak_allocated_bytes", kind.allocated.count()},
                     {"peak_reserved_bytes", kind.reserved.count()},
                     {"peak_device_bytes", kind.device.count()}});
  }
  return kinds;
}

Json streams_of(const Prediction& prediction) {
  if (!prediction.late) return {};
  return {{"early", with_peaks({{"succeeds", !prediction.oom}}, prediction, prediction.peaks)},
          {"late", with_peaks({{"succeeds", prediction.late->succeeds}}, prediction,
                              prediction.late->peaks)}};
}

Json to_json(const Placements& placements) {
  return {{"allocations", placements.allocations}, {"same_address", placements.same_address}};
}

Json to_json(const RoomBounds& room) { return {room.at_least.count(), or_null(room.at_most)}; }

Json to_json(const std::vector<Holder>& holders) {
  Json list = Json::array();
  for (const Holder& holder : holders) {
    list.push_back({{"source", or_null(holder.source)},
                    {"operator", or_null(holder.op)},
                    {"before_recording", holder.predates_recording},
                    {"bytes", holder.bytes.count()},
                    {"tensors", holder.storages}});
  }
  return list;
}

Json range_of(const StepTime& time) {
  return {time.low * 1e3, time.high ? Json(*time.high * 1e3) : Json()};
}

Json to_json(const StepTime& time) {
  return {{"compute_ms", time.compute * 1e3},   {"memory_ms", time.memory * 1e3},
          {"launches_ms", time.launches * 1e3}, {"communication_ms", time.communication * 1e3},
          {"host_ms", time.host * 1e3},         {"collectives_ms", time.collectives * 1e3},
          {"input_copy_ms", time.input * 1e3},  {"bubble_ms", time.bubble * 1e3}};
}

Json to_json(const SizeLimits& limits) {
  return {{"name", limits.name}, {"largest", limits.largest}, {"safe", limits.safe}};
}

template <typename Part>
Json to_json(const std::optional<Part>& part) {
  return part ? to_json(*part) : Json();
}

}  // namespace

Json assumptions_json(const Prediction& prediction) {
  Json list = Json::array();
  for (const Doubt& one : prediction.doubts) list.push_back(one.name() + ": " + one.sentence());
  return list;
}

Json doubts_json(const Prediction& prediction) {
  Json list = Json::array();
  for (const Doubt& one : prediction.doubts) {
    list.push_back({{"id", one.name()},
                    {"text", one.text},
                    {"more_bytes", or_null(one.bound.more)},
                    {"less_bytes", one.bound.less.count()},
                    {"remedy", or_null(std::string(one.remedy()))}});
  }
  return list;
}

Json verified_json(const Verified& verified) {
  return {{"fits", verified.fits},
          {"peak_allocated_bytes", verified.peak_allocated.count()},
          {"peak_reserved_bytes", verified.peak_reserved.count()}};
}

Json answer_json(const Answer& answer, const TraceSummary& summary) {
  const Prediction& prediction = answer.prediction;
  const Scenario& scenario = prediction.scenario;
  const std::optional<StepTime>& time = prediction.time;
  const auto rate_of = [&](double StepTime::*count) {
    const std::optional<double> rate = time ? time->rate_of((*time).*count) : std::nullopt;
    return rate ? Json(*rate) : Json();
  };

  return {{"gpu", or_null(scenario.gpu->id)},
          {"batch", or_null(scenario.batch)},
          {"sizes", scenario.sizes},
          {"verdict", verdict_name(prediction.verdict)},
          {"fits", prediction.verdict == Verdict::kFits},
          {"margin_bytes", or_null(prediction.margin)},
          {"range_bytes", {prediction.device_low.count(), or_null(prediction.device_high)}},
          {"capacity_bytes", or_null(scenario.capacity.count())},
          {"context_bytes", scenario.context().count()},
          {"spilled_bytes", prediction.spilled.count()},
          {"taken_bytes", scenario.taken.count()},
          {"alloc_conf", prediction.allocator_settings},
          {"peak_allocated_bytes", prediction.peaks.allocated.count()},
          {"peak_reserved_bytes", prediction.peaks.reserved.count()},
          {"peak_device_bytes", prediction.on_device(prediction.peaks).count()},
          {"devices", devices_of(prediction)},
          {"world", prediction.world},
          {"rank", prediction.rank},
          {"ranks", ranks_of(prediction)},
          {"streams", streams_of(prediction)},
          {"worst_step", to_json(prediction.worst_step)},
          {"steps", summary.steps},
          {"validation", summary.has_validation},
          {"coverage", coverage_json(summary)},
          {"step_ms", time ? Json(time->step * 1e3) : Json()},
          {"step_range_ms", time ? range_of(*time) : Json()},
          {"samples_per_second", rate_of(&StepTime::samples)},
          {"tokens_per_second", rate_of(&StepTime::tokens)},
          {"share_of_peak", rate_of(&StepTime::at_peak_rate)},
          {"bound", time ? Json(bound_name(time->bound)) : Json()},
          {"time", to_json(time)},
          {"max_batch", answer.limits ? Json(answer.limits->largest) : Json()},
          {"safe_batch", answer.limits ? Json(answer.limits->safe) : Json()},
          {"max", to_json(answer.size_limits)},
          {"oom", to_json(prediction.oom)},
          {"assumptions", assumptions_json(prediction)},
          {"doubts", doubts_json(prediction)},
          {"verified", answer.verified ? verified_json(*answer.verified) : Json()},
          {"replay", to_json(prediction.placements)},
          {"recorded_room_bytes", to_json(prediction.recorded_room)},
          {"holders", to_json(prediction.holders)}};
}

const char* verdict_name(Verdict verdict) {
  if (verdict == Verdict::kFits) return "fits";
  return verdict == Verdict::kClose ? "close" : "oom";
}

void print_answers_json(const Answers& answers) {
  Json results = Json::array();
  for (const Answer& answer : answers.list) results.push_back(answer_json(answer, answers.summary));
  print_json({{"trace", answers.path.string()}, {"results", results}});
}

}  // namespace vramcast::cli
