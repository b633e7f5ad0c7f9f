add_library(vramcast_program STATIC call_tree.cpp model_inputs.cpp stated_batch.cpp)
target_link_libraries(vramcast_program PUBLIC vramcast_proto)
