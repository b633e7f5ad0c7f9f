add_executable(vramcast
  answer_json.cpp
  answer_text.cpp
  answerer.cpp
  arguments.cpp
  doctor.cpp
  gpus.cpp
  main.cpp
  rerun.cpp
  simulate.cpp
  terminal.cpp
  time_text.cpp
  trace_events.cpp
  trace_export.cpp
  trace_import.cpp
  trace_info.cpp
  trace_run.cpp
  trace_view.cpp
  what_if_flags.cpp)
target_link_libraries(vramcast PRIVATE
  vramcast_exporters vramcast_importers vramcast_launcher vramcast_simulator
  CLI11::CLI11 nlohmann_json::nlohmann_json)
set_target_properties(vramcast PROPERTIES
  INSTALL_RPATH "$ORIGIN/../${VRAMCAST_LIBRARY_FOLDER}/bundled")

install(TARGETS vramcast DESTINATION bin)
foreach(command trace simulate)
  install(CODE "file(CREATE_LINK vramcast \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/bin/${command}\" SYMBOLIC)")
endforeach()
