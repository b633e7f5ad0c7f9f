#include "tracer/launcher/trackers.h"

namespace vramcast {

std::map<std::string, std::string> trackers_off(const std::filesystem::path& run_folder) {
  return {{"WANDB_MODE", "disabled"},
          {"WANDB_ERROR_REPORTING", "false"},
          {"COMET_MODE", "DISABLED"},
          {"COMET_START_ONLINE", "0"},
          {"NEPTUNE_MODE", "debug"},
          {"CLEARML_OFFLINE_MODE", "1"},
          {"SWANLAB_MODE", "disabled"},
          {"DISABLE_MLFLOW_INTEGRATION", "TRUE"},
          // MLflow has no switch, and the user's own store may be a database elsewhere.
          {"MLFLOW_TRACKING_URI", "sqlite:///" + (run_folder / "mlflow.db").string()},
          {"MLFLOW_DISABLE_TELEMETRY", "true"},
          // OpenTelemetry exports through gRPC, which is no Python client.
          {"OTEL_SDK_DISABLED", "true"}};
}

}  // namespace vramcast
