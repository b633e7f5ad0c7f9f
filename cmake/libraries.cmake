# The system's libraries. All that are missing are named at once.
set(missing)
foreach(package Boost CLI11 fmt nlohmann_json Protobuf pugixml simdjson Threads tomlplusplus
    tsl-robin-map ZLIB)
  find_package(${package} QUIET)
  if(NOT ${package}_FOUND)
    list(APPEND missing ${package})
  endif()
endforeach()
if(NOT Protobuf_PROTOC_EXECUTABLE)
  list(APPEND missing protoc)
endif()
find_library(ZSTD_LIBRARY zstd)
if(NOT ZSTD_LIBRARY)
  list(APPEND missing zstd)
endif()

if(missing)
  list(JOIN missing ", " missing)
  message(FATAL_ERROR "Not found: ${missing}. Install the Debian packages that vramcast's "
    "packages.txt lists, or your system's equivalents.")
endif()
