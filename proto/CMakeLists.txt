set(generated "${PROJECT_BINARY_DIR}/generated")
set(schemas proto/trace.proto proto/workspace_query.proto)
set(messages "${generated}/proto/trace.pb.cc" "${generated}/proto/workspace_query.pb.cc")
add_custom_command(
  OUTPUT ${messages} "${generated}/proto/trace.pb.h" "${generated}/proto/workspace_query.pb.h"
  COMMAND "${CMAKE_COMMAND}" -E make_directory "${generated}"
  COMMAND protobuf::protoc "--cpp_out=${generated}" ${schemas}
  WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}"
  DEPENDS trace.proto workspace_query.proto
  VERBATIM)
set_source_files_properties(${messages} PROPERTIES COMPILE_OPTIONS -w)

add_library(vramcast_proto STATIC
  ${messages}
  failed_requests.cpp
  message_pipe.cpp
  ranks.cpp
  shown_recipe.cpp
  trace_file.cpp
  trace_reader.cpp
  trace_summary.cpp
  trace_tables.cpp
  trace_validator.cpp
  trace_writer.cpp)
target_link_libraries(vramcast_proto
  PUBLIC vramcast_base protobuf::libprotobuf-lite PRIVATE "${ZSTD_LIBRARY}")
