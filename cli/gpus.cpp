#include <cmath>

#include "base/json.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "simulator/catalogue/gpu_catalogue.h"

namespace vramcast::cli {
namespace {

// Rates come back from clocks that are whole numbers of kilohertz.
double rounded(double rate) { return std::round(rate * 100) / 100; }

std::string tflops(double rate) { return rate > 0 ? fmt::format("{:.1f}", rate / 1e12) : "-"; }

}  // namespace

ExitCode gpus(bool json) {
  Json list = Json::array();
  std::vector<std::vector<std::string>> rows = {{"gpu", "name", "capacity", "context", "",
                                                 "compute", "GB/s", "fp32", "tf32", "fp16 TFLOPS",
                                                 ""}};
  for (const Gpu& gpu : gpu_catalogue()) {
    list.push_back({{"gpu", gpu.id},
                    {"name", gpu.card.name},
                    {"capacity_bytes", gpu.card.capacity_bytes},
                    {"context_bytes", gpu.context.count()},
                    {"context_measured", gpu.context_measured},
                    {"compute_capability", compute_capability_name(gpu.card)},
                    {"multiprocessors", gpu.card.multiprocessors},
                    {"bare_context_bytes", gpu.bare_context.count()},
                    {"bandwidth_gbs", rounded(gpu.rates.memory / 1e9)},
                    {"fp32_tflops", rounded(gpu.rates.fp32 / 1e12)},
                    {"tf32_tflops", rounded(gpu.rates.tf32 / 1e12)},
                    {"fp16_tflops", rounded(gpu.rates.fp16 / 1e12)},
                    {"host_link_gbs", rounded(gpu.rates.host_link / 1e9)},
                    {"peer_link_gbs", rounded(gpu.rates.peer_link / 1e9)},
                    {"price", or_null(gpu.price)},
                    {"own", gpu.is_users}});
    rows.push_back({gpu.id, gpu.card.name, to_string(gpu.capacity()), to_string(gpu.context),
                    gpu.context_measured ? "measured" : "estimated",
                    compute_capability_name(gpu.card),
                    fmt::format("{:.0f}", gpu.rates.memory / 1e9), tflops(gpu.rates.fp32),
                    tflops(gpu.rates.tf32), tflops(gpu.rates.fp16), gpu.is_users ? "yours" : ""});
  }
  if (json) {
    print_json({{"gpus", list}});
  } else {
    print_table(rows, "llrrlrrrrrl");
  }
  return kAnswered;
}

}  // namespace vramcast::cli
