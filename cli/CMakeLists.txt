add_executable(vramcast
  advice_json.cpp
  advice_text.cpp
  advise.cpp
  answer_json.cpp
  answer_text.cpp
  diagnose.cpp
  diff.cpp
  doctor.cpp
  explain.cpp
  explain_json.cpp
  explain_text.cpp
  gpus.cpp
  main.cpp
  memory_sketch.cpp
  parser/check_command.cpp
  parser/completion.cpp
  parser/parser.cpp
  parser/question_commands.cpp
  parser/search_command.cpp
  parser/trace_commands.cpp
  question.cpp
  search/search.cpp
  search/search_file.cpp
  search/search_json.cpp
  search/search_text.cpp
  simulate.cpp
  source_text.cpp
  status_line.cpp
  terminal.cpp
  time_text.cpp
  trace_ending.cpp
  trace_events.cpp
  trace_export.cpp
  trace_import.cpp
  trace_info.cpp
  trace_run.cpp
  trace_view.cpp)
target_link_libraries(vramcast PRIVATE
  vramcast_analyzer vramcast_diagnosis vramcast_exporters vramcast_importers
  CLI11::CLI11 nlohmann_json::nlohmann_json)
add_subdirectory(check)
add_subdirectory(report)
set_target_properties(vramcast PROPERTIES
  INSTALL_RPATH "$ORIGIN/../${VRAMCAST_LIBRARY_FOLDER}/bundled")

install(TARGETS vramcast DESTINATION bin)
foreach(command trace simulate)
  install(CODE "file(CREATE_LINK vramcast \"\$ENV{DESTDIR}\${CMAKE_INSTALL_PREFIX}/bin/${command}\" SYMBOLIC)")
endforeach()
