target_sources(vramcast_simulator PRIVATE
  checkpoint.cpp host_copies.cpp kept_results.cpp module_selection.cpp outside_copies.cpp
  plan_calls.cpp products.cpp recomputation.cpp regions.cpp)
