target_sources(vramcast_simulator PRIVATE
  call_structure.cpp change.cpp early_frees.cpp holders.cpp module_names.cpp trace_rewriter.cpp trained_models.cpp
  training_steps.cpp)
foreach(change accumulation attention checkpoint freeze graphs optimizer parallel precision)
  add_subdirectory(${change})
endforeach()
