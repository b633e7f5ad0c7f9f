add_library(vramcast_analyzer STATIC
  advice/advice.cpp
  advice/remedies.cpp
  advice/run_search.cpp
  advice/switches.cpp
  breakdown.cpp
  categories.cpp
  dataflow.cpp
  difference.cpp
  explanation.cpp
  findings/allocator_waste.cpp
  findings/checks.cpp
  findings/costly_operators.cpp
  findings/data_shapes.cpp
  findings/long_lived.cpp
  findings/passes.cpp
  findings/saved_twice.cpp
  findings/strays.cpp
  landmarks.cpp
  memory_history.cpp
  planning/call_hazards.cpp
  planning/candidates.cpp
  planning/memory_floor.cpp
  planning/planner.cpp
  planning/trade_off.cpp
  planning/training_pass.cpp)
target_link_libraries(vramcast_analyzer PUBLIC vramcast_engine)
add_subdirectory(diagnosis)
