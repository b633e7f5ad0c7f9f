target_sources(vramcast_simulator PRIVATE
  float_types.cpp precision.cpp retyped_storages.cpp retyping.cpp type_rules.cpp)
