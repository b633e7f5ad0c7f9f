target_sources(vramcast PRIVATE
  baseline.cpp
  check.cpp
  figures.cpp
  findings.cpp
  job_runner.cpp
  job_trace.cpp
  judge.cpp
  junit.cpp
  markdown.cpp
  remedy_search.cpp
  rules.cpp
  settings.cpp
  suite.cpp
  toml_file.cpp
  views.cpp
  workers.cpp)
target_link_libraries(vramcast PRIVATE pugixml::pugixml tomlplusplus::tomlplusplus)
