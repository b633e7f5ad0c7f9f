embed_text(simulator/catalogue/gpus_toml.h kGpusToml catalogue/gpus.toml)
embed_text(simulator/rules_toml.h kRulesToml rules.toml)
embed_text(simulator/timing/fitted_toml.h kFittedToml timing/fitted.toml)
embed_text(simulator/timing/links_toml.h kLinksToml timing/links.toml)

add_library(vramcast_card STATIC catalogue/card.cpp catalogue/nccl_memory.cpp)

add_library(vramcast_catalogue STATIC
  catalogue/card_kinds.cpp catalogue/gpu_catalogue.cpp catalogue/gpu_entries.cpp
  catalogue/users_catalogue.cpp)
target_link_libraries(vramcast_catalogue
  PUBLIC vramcast_base vramcast_card PRIVATE tomlplusplus::tomlplusplus)

add_library(vramcast_allocator STATIC
  allocator/allocator_layout.cpp
  allocator/allocator_release.cpp
  allocator/allocator_settings.cpp
  allocator/cache_release.cpp
  allocator/caching_allocator.cpp
  allocator/delayed_frees.cpp
  allocator/expandable_segments.cpp)
target_link_libraries(vramcast_allocator
  PUBLIC vramcast_base Boost::headers PRIVATE tomlplusplus::tomlplusplus)

add_library(vramcast_simulator STATIC
  batch/axis_spread.cpp
  batch/batch_analysis.cpp
  batch/batch_axes.cpp
  batch/batch_seeds.cpp
  batch/dimension_rules.cpp
  doubts.cpp
  imported/import_lowering.cpp
  imported/peak_holders.cpp
  imported/recorded_flushes.cpp
  imported/recorded_start.cpp
  laws/activations.cpp
  laws/laws.cpp
  loaded_code.cpp
  replay/allocator_plan.cpp
  replay/connections.cpp
  replay/memory_program.cpp
  replay/program_builder.cpp
  replay/replay.cpp
  replay/request_sizer.cpp
  replay/stream_order.cpp
  rules.cpp
  simulator.cpp
  step_growth.cpp
  trial.cpp
  workspaces/attention_layout.cpp
  workspaces/cudnn_oracle.cpp
  workspaces/reduction_scratch.cpp)
target_link_libraries(vramcast_simulator
  PUBLIC vramcast_allocator vramcast_job vramcast_program
  PRIVATE tomlplusplus::tomlplusplus)
add_subdirectory(timing)
add_subdirectory(what_if)
