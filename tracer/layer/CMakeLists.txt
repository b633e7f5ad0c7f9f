add_library(vramcast_layer STATIC
  attended_command.cpp
  calls/call.cpp
  calls/call_table.cpp
  calls/changing_paths.cpp
  calls/junk_writes.cpp
  calls/lent_files.cpp
  calls/reading_paths.cpp
  calls/tracee.cpp
  calls/watched_descriptors.cpp
  command_guard.cpp
  files/handing_on.cpp
  files/landing.cpp
  files/layer.cpp
  files/store.cpp
  files/tree.cpp
  held_back.cpp)
target_link_libraries(vramcast_layer PUBLIC vramcast_base)
