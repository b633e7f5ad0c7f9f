target_sources(vramcast_simulator PRIVATE
  capture_masks.cpp graph_removal.cpp graph_writer.cpp graphs.cpp model_work.cpp
  shared_pool.cpp split_graphs.cpp whole_graphs.cpp)
