add_library(vramcast_diagnosis STATIC
  advice.cpp causes.cpp figures.cpp log_clues.cpp oom_error.cpp pasted_text.cpp)
target_link_libraries(vramcast_diagnosis PUBLIC vramcast_base)
