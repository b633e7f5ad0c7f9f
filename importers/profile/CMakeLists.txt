add_library(vramcast_profile STATIC
  argument_reader.cpp
  event_reader.cpp
  json_cutter.cpp
  json_fields.cpp
  json_string.cpp
  launch_sites.cpp
  memory_ledger.cpp
  nesting.cpp
  phase_tracker.cpp
  profile_header.cpp
  profile_importer.cpp
  profile_tables.cpp
  timeline_writer.cpp)
target_link_libraries(vramcast_profile
  PUBLIC vramcast_import_base PRIVATE vramcast_catalogue simdjson::simdjson)
