target_sources(vramcast_simulator PRIVATE
  abridgement.cpp change.cpp module_names.cpp old_holders.cpp reference_counts.cpp releases.cpp
  trace_rewriter.cpp)
foreach(change accumulation attention checkpoint freeze graphs optimizer parallel precision)
  add_subdirectory(${change})
endforeach()
