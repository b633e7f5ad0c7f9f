target_sources(vramcast_simulator PRIVATE new_optimizer.cpp optimizer.cpp)
