set(stubs "${CMAKE_CURRENT_BINARY_DIR}/stubs.c")
add_custom_command(
  OUTPUT "${stubs}"
  COMMAND Python3::Interpreter "${CMAKE_CURRENT_SOURCE_DIR}/generate_stubs.py" "${stubs}"
          ${NVIDIA_INCLUDE_FOLDERS} "${CUDA12_INCLUDE_FOLDER}"
  DEPENDS generate_stubs.py
  VERBATIM)

set_source_files_properties("${stubs}" PROPERTIES COMPILE_OPTIONS -Wno-unused-parameter)

add_library(vramcast_device_cuda12 OBJECT runtime_by_version.cpp)
target_include_directories(vramcast_device_cuda12 SYSTEM BEFORE PRIVATE "${CUDA12_INCLUDE_FOLDER}")
target_link_libraries(vramcast_device_cuda12 PRIVATE nvidia_headers)

# Named libcuda.so.1, so that whatever opens the driver by name finds it loaded already.
add_library(vramcast_device SHARED
  "${stubs}"
  attributes.cpp
  cubin.cpp
  cublas.cpp
  cudnn_legacy.cpp
  cudnn_sequences.cpp
  cufft.cpp
  cupti.cpp
  cusolver.cpp
  cusparse.cpp
  device.cpp
  driver_device.cpp
  driver_kernels.cpp
  driver_memory.cpp
  fat_binary.cpp
  kernel_launch.cpp
  kernel_registry.cpp
  memory.cpp
  nccl.cpp
  nccl_communicators.cpp
  nvml.cpp
  runtime_by_version.cpp
  runtime_device.cpp
  runtime_kernels.cpp
  runtime_memory.cpp
  runtime_streams.cpp
  streams.cpp)
set_target_properties(vramcast_device PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
target_link_libraries(vramcast_device PRIVATE vramcast_device_cuda12 vramcast_preload)
make_preloadable(vramcast_device "${PRELOAD_EXPORTS}")

# Only a second name: looking a symbol up in a library also searches those that it needs.
file(CONFIGURE OUTPUT nvml_name.c CONTENT "typedef int nothing;\n")
add_library(vramcast_nvml SHARED "${CMAKE_CURRENT_BINARY_DIR}/nvml_name.c")
set_target_properties(vramcast_nvml PROPERTIES OUTPUT_NAME nvidia-ml SOVERSION 1 INSTALL_RPATH "$ORIGIN")
target_link_libraries(vramcast_nvml PRIVATE -Wl,--no-as-needed vramcast_device)
