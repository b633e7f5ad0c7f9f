target_sources(vramcast_simulator PRIVATE accumulation.cpp successors.cpp whole_validation.cpp)
