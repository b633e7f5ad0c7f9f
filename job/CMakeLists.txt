add_library(vramcast_job STATIC options.cpp plan_file.cpp recipe.cpp typed_job.cpp values.cpp)
target_link_libraries(vramcast_job
  PUBLIC vramcast_proto vramcast_catalogue PRIVATE vramcast_allocator nlohmann_json::nlohmann_json)

add_subdirectory(keywords)
