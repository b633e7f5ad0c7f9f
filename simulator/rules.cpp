#include "simulator/rules.h"

#include <toml++/toml.h>

#include "simulator/rules_toml.h"

namespace vramcast {

const Rules& rules() {
  static const Rules parsed = [] {
    const toml::table file = toml::parse(kRulesToml);
    const auto cublas = [&](const char* key) {
      return file["cublas"][key].value<std::int64_t>().value();
    };
    const auto error = [&](const char* key) { return file["error"][key].value<double>().value(); };
    std::map<std::string, double> what_ifs;
    for (const auto& [name, share] : *file["what_if_error"].as_table()) {
      what_ifs.emplace(name.str(), share.value<double>().value());
    }
    return Rules{Bytes(cublas("workspace_bytes")),
                 Bytes(cublas("large_workspace_bytes")),
                 cublas("large_from_compute_capability"),
                 error("virtual_device"),
                 error("smallest_capacity"),
                 error("measured_batch"),
                 error("measured_size"),
                 error("other_architecture"),
                 error("other_batch"),
                 error("from_batch_of_one"),
                 error("other_card"),
                 error("recurrent_more"),
                 error("recurrent_less"),
                 error("guessed_shape_more"),
                 error("guessed_shape_less"),
                 error("expert_load"),
                 error("step_time_factor"),
                 error("host_time_factor"),
                 file["plans"]["call_operators"].value<std::uint32_t>().value(),
                 file["plans"]["part_operators"].value<std::uint32_t>().value(),
                 file["growth"]["steps"].value<std::int64_t>().value(),
                 file["attention"]["efficient_groups_since"].value<std::string>().value(),
                 what_ifs};
  }();
  return parsed;
}

}  // namespace vramcast
