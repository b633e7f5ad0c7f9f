# NVIDIA's headers come from its Python packages: in a wheel's build, those that pyproject.toml
# requires; in .venv, those that PyTorch brings and those of requirements-headers.txt. No NVIDIA
# library is linked.
find_package(Python3 REQUIRED COMPONENTS Interpreter)
set(VRAMCAST_EXTRA_HEADERS "${PROJECT_SOURCE_DIR}/.venv/cuda-headers"
  CACHE PATH "Where requirements-headers.txt is installed")

# pip puts a build's requirements on the path, not in the interpreter's site-packages.
execute_process(COMMAND "${Python3_EXECUTABLE}" -c "import sys; print(*sys.path[1:], sep=';', end='')"
  OUTPUT_VARIABLE python_path COMMAND_ERROR_IS_FATAL ANY)

# Appends to a list the include folder of the package that has this header.
function(add_nvidia_folder folders package header)
  foreach(root IN LISTS VRAMCAST_EXTRA_HEADERS python_path)
    if(EXISTS "${root}/nvidia/${package}/include/${header}")
      list(APPEND ${folders} "${root}/nvidia/${package}/include")
      list(REMOVE_DUPLICATES ${folders})
      return(PROPAGATE ${folders})
    endif()
  endforeach()
  message(FATAL_ERROR "${Python3_EXECUTABLE} has no nvidia/${package}/include/${header}: run "
    "`make setup`, install the build requirements of pyproject.toml, or set -DVRAMCAST_TRACER=OFF")
endfunction()
add_nvidia_folder(NVIDIA_INCLUDE_FOLDERS cu13 cublas_api.h)
add_nvidia_folder(NVIDIA_INCLUDE_FOLDERS cudnn cudnn.h)
add_nvidia_folder(NVIDIA_INCLUDE_FOLDERS nccl nccl.h)
add_nvidia_folder(NVIDIA_INCLUDE_FOLDERS cu13 nvml.h)
add_nvidia_folder(CUDA12_INCLUDE_FOLDER cuda_runtime cuda_runtime_api.h)

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${NVIDIA_INCLUDE_FOLDERS})
