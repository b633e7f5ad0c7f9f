#include "cli/time_text.h"

#include <fmt/core.h>

#include <array>

#include "base/text.h"
#include "cli/terminal.h"

namespace vramcast::cli {
std::string bound_name(Bound bound) {
  constexpr std::array kNames = {"compute", "memory", "launches", "communication"};
  return kNames.at(static_cast<size_t>(bound));
}

std::string samples_text(const StepTime& time) {
  const std::optional<double> rate = time.rate_of(time.samples);
  return rate ? three_figures(*rate) : "-";
}

void print_time(const StepTime& time, bool runs_out) {
  const std::string range =
      duration_text(time.low) + (time.high ? " to " + duration_text(*time.high) : " or more");
  std::vector<std::string> rates;
  if (time.rate_of(time.samples)) rates.push_back(samples_text(time) + " samples/s");
  if (const auto rate = time.rate_of(time.tokens))
    rates.push_back(three_figures(*rate) + " tokens/s");
  print_line();
  print_line(fmt::format("A step {} {} ({}){}, bound by {}", runs_out ? "would take" : "takes",
                         duration_text(time.step), range,
                         rates.empty() ? "" : ": " + joined(rates, ", "), bound_name(time.bound)));
  std::vector<std::vector<std::string>> rows = {
      {"compute", duration_text(time.compute), "in kernels that arithmetic limits"},
      {"memory", duration_text(time.memory), "in kernels that memory traffic limits"},
      {"launches", duration_text(time.launches),
       fmt::format("between kernels; the host works for {}", duration_text(time.host))}};
  if (time.collectives > 0 || time.communication > time.step / 100) {
    rows.push_back({"communication", duration_text(time.communication),
                    time.collectives > 0
                        ? fmt::format("not hidden by other work; the links are busy for {}",
                                      duration_text(time.collectives))
                        : "in copies to and from the host"});
  }
  if (time.bubble > 0)
    rows.push_back({"bubble", duration_text(time.bubble), "while the pipeline fills and drains"});
  print_table(rows, "lrl", "  ");
  if (const auto share = time.rate_of(time.at_peak_rate)) {
    print_line(fmt::format("  Its products use {:.0f}% of the card's peak rate.", 100 * *share));
  }
  if (time.input > time.step / 100) {
    print_line(fmt::format("  Copying the batch to the GPU adds {}, unless that is done ahead.",
                           duration_text(time.input)));
  }
}

}  // namespace vramcast::cli
