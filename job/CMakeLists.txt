# Apart from the rest, since a user's training loads it and must not be given protobuf.
add_library(vramcast_plans STATIC module_tree.cpp plan_file.cpp plan_rules.cpp)
target_link_libraries(vramcast_plans PUBLIC vramcast_base PRIVATE nlohmann_json::nlohmann_json)

add_library(vramcast_job STATIC layout.cpp options.cpp recipe.cpp space.cpp typed_job.cpp values.cpp)
target_link_libraries(vramcast_job
  PUBLIC vramcast_plans vramcast_proto vramcast_catalogue PRIVATE vramcast_allocator)

add_subdirectory(keywords)
if(VRAMCAST_TRACER)
  add_subdirectory(c_interface)
endif()
