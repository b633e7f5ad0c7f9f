find_package(GTest REQUIRED)
include(GoogleTest)

add_executable(unit_tests EXCLUDE_FROM_ALL
  analyzer_test.cpp
  batch_axes_test.cpp
  bytes_test.cpp
  caching_allocator_test.cpp
  doubts_test.cpp
  gpu_catalogue_test.cpp
  job_test.cpp
  kernel_time_test.cpp
  laws_test.cpp
  program_test.cpp
  recipe_test.cpp
  search_test.cpp
  secrets_test.cpp
  stream_order_test.cpp
  text_test.cpp
  timeline_test.cpp
  trace_file_test.cpp
  trace_validator_test.cpp
  upload_commands_test.cpp
  verdict_test.cpp
  what_if_test.cpp
  "${PROJECT_SOURCE_DIR}/tracer/uploads/curl_config.cpp"
  "${PROJECT_SOURCE_DIR}/tracer/uploads/upload_commands.cpp")
target_link_libraries(unit_tests PRIVATE vramcast_analyzer GTest::gtest_main)
target_compile_definitions(unit_tests PRIVATE VRAMCAST_SOURCES="${PROJECT_SOURCE_DIR}")
gtest_discover_tests(unit_tests)

if(VRAMCAST_TRACER)
  # For tests/tracer/test_real_gpu_path.py.
  add_library(mock_cupti SHARED mock_cupti.cpp)
  target_link_libraries(mock_cupti PRIVATE nvidia_headers ${CMAKE_DL_LIBS})
endif()
