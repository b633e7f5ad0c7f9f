add_library(vramcast_gate STATIC
  baseline.cpp
  figures.cpp
  job_runner.cpp
  job_trace.cpp
  judge.cpp
  remedy_search.cpp
  rules.cpp
  settings.cpp
  suite.cpp)
target_link_libraries(vramcast_gate PUBLIC vramcast_analyzer
  PRIVATE vramcast_importers nlohmann_json::nlohmann_json tomlplusplus::tomlplusplus)
