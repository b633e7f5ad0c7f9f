#include "cli/answer.h"
#include "cli/json_output.h"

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
          {"free_bytes", oom.request.free.count()},
          {"device", oom.request.device},
          {"shapes", oom.shapes}};
}

Json to_json(const WorstStep& worst) {
  return {{"step", worst.site.step}, {"phase", worst.site.phase}, {"shapes", worst.shapes}};
}

Json devices_of(const Prediction& prediction) {
  Json devices = Json::array();
  for (const DevicePeaks& peaks : prediction.devices) {
    devices.push_back(
        {{"device", peaks.device},
         {"peak_allocated_bytes", peaks.allocated.count()},
         {"peak_reserved_bytes", peaks.reserved.count()},
         {"peak_device_bytes", (peaks.taken + prediction.scenario.gpu->context).count()}});
  }
  return devices;
}

Json to_json(const Verified& verified) {
  return {{"fits", verified.fits},
          {"peak_allocated_bytes", verified.peak_allocated.count()},
          {"peak_reserved_bytes", verified.peak_reserved.count()}};
}

Json to_json(const Answer& answer, const TraceSummary& summary) {
  const Prediction& prediction = answer.prediction;
  const Scenario& scenario = prediction.scenario;
  Json assumptions = Json::array();
  for (const Assumption& one : prediction.assumptions)
    assumptions.push_back(one.name + ": " + one.text);
  return {{"gpu", scenario.gpu->id},
          {"batch", or_null(scenario.batch)},
          {"verdict", verdict_name(prediction.verdict)},
          {"fits", prediction.verdict == Verdict::kFits},
          {"margin_bytes", prediction.margin.count()},
          {"range_bytes", {prediction.device_low.count(), or_null(prediction.device_high)}},
          {"capacity_bytes", scenario.capacity.count()},
          {"context_bytes", scenario.gpu->context.count()},
          {"taken_bytes", scenario.taken.count()},
          {"peak_allocated_bytes", prediction.peak_allocated.count()},
          {"peak_reserved_bytes", prediction.peak_reserved.count()},
          {"peak_device_bytes", prediction.peak_device.count()},
          {"devices", devices_of(prediction)},
          {"worst_step", to_json(prediction.worst_step)},
          {"steps", summary.steps},
          {"validation", summary.has_validation},
          {"step_ms", nullptr},
          {"max_batch", answer.limits ? Json(answer.limits->max_batch) : Json()},
          {"safe_batch", answer.limits ? Json(answer.limits->safe_batch) : Json()},
          {"oom", prediction.oom ? to_json(*prediction.oom) : Json()},
          {"assumptions", assumptions},
          {"verified", answer.verified ? to_json(*answer.verified) : Json()}};
}

}  // namespace

const char* verdict_name(Verdict verdict) {
  if (verdict == Verdict::kFits) return "fits";
  return verdict == Verdict::kClose ? "close" : "oom";
}

void print_answers_json(const Answers& answers) {
  Json results = Json::array();
  for (const Answer& answer : answers.list) results.push_back(to_json(answer, answers.summary));
  print_json({{"trace", answers.path.string()}, {"results", results}});
}

}  // namespace vramcast::cli
