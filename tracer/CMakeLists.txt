add_subdirectory(layer)

add_library(vramcast_launcher STATIC
  launcher/compiled_cache.cpp
  launcher/disk_room.cpp
  launcher/environment.cpp
  launcher/fork_servers.cpp
  launcher/host_memory.cpp
  launcher/launcher.cpp
  launcher/pending_trace.cpp
  launcher/real_cards.cpp
  launcher/run_folder.cpp
  launcher/shareable.cpp
  launcher/supervisor.cpp
  launcher/trackers.cpp
  launcher/unsent_report.cpp)
target_link_libraries(vramcast_launcher PUBLIC vramcast_job vramcast_layer ${CMAKE_DL_LIBS})

if(NOT VRAMCAST_TRACER)
  return()
endif()

include("${PROJECT_SOURCE_DIR}/cmake/nvidia_headers.cmake")

add_library(vramcast_cudnn STATIC
  cudnn/cudnn_library.cpp cudnn/matrix_product.cpp cudnn/workspace_ladder.cpp)
target_link_libraries(vramcast_cudnn PUBLIC vramcast_card nvidia_headers ${CMAKE_DL_LIBS})
add_library(vramcast_convolution_codec STATIC cudnn/convolution_codec.cpp)
target_link_libraries(vramcast_convolution_codec PUBLIC vramcast_proto)

# A preloaded libstdc++ would displace a newer one that the user's PyTorch needs.
function(make_preloadable target exports)
  target_link_options(${target} PRIVATE
    -static-libstdc++ -Wl,-Bsymbolic -Wl,-z,defs "-Wl,--version-script=${exports}")
endfunction()

add_library(vramcast_preload OBJECT
  preload/cudnn_backend.cpp preload/cudnn_descriptors.cpp preload/listeners.cpp
  preload/python_path.cpp)
target_link_libraries(vramcast_preload PUBLIC vramcast_cudnn)
set(PRELOAD_EXPORTS "${CMAKE_CURRENT_SOURCE_DIR}/preload/exports.map")

add_library(vramcast_watch SHARED watch/driver_calls.cpp watch/kernel_times.cpp watch/libraries.cpp)
target_link_libraries(vramcast_watch PRIVATE vramcast_preload)
make_preloadable(vramcast_watch "${PRELOAD_EXPORTS}")

add_subdirectory(device)
add_subdirectory(layer/shortcut)
add_subdirectory(uploads)

# It links the virtual device for its driver, without which parts of cuDNN do not load.
add_executable(vramcast-cudnn cudnn/workspace_server.cpp)
target_link_libraries(vramcast-cudnn PRIVATE
  vramcast_cudnn vramcast_convolution_codec -Wl,--no-as-needed vramcast_device)
set_target_properties(vramcast-cudnn PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/bundled")

add_executable(vramcast-servers launcher/server_keeper.cpp)
target_link_libraries(vramcast-servers PRIVATE vramcast_launcher)
set_target_properties(vramcast-servers PROPERTIES INSTALL_RPATH "$ORIGIN/bundled")

# It finds vramcast_device_* in whichever library is preloaded.
add_library(vramcast_recorder SHARED
  recorder/chunk_stream.cpp
  recorder/coverage.cpp recorder/keepers.cpp recorder/libraries.cpp
  recorder/device_events.cpp
  recorder/pass_signatures.cpp
  recorder/recorder.cpp
  recorder/recording.cpp
  recorder/repeat_filter.cpp)
target_link_libraries(vramcast_recorder PRIVATE vramcast_convolution_codec tsl::robin_map Threads::Threads)
set_target_properties(vramcast_recorder PROPERTIES INSTALL_RPATH "$ORIGIN/bundled")
target_link_options(vramcast_recorder PRIVATE
  "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/recorder/exports.map")

install(TARGETS vramcast_device vramcast_nvml vramcast_watch vramcast_shortcut vramcast_recorder
  vramcast-cudnn vramcast-servers
  DESTINATION "${VRAMCAST_LIBRARY_FOLDER}")
install(DIRECTORY python startup DESTINATION "${VRAMCAST_LIBRARY_FOLDER}" PATTERN __pycache__ EXCLUDE)
install(PROGRAMS commands/nvidia-smi DESTINATION "${VRAMCAST_LIBRARY_FOLDER}/commands")

# The probe is installed as source, and compiled against each user's PyTorch.
set(probe_root "${VRAMCAST_LIBRARY_FOLDER}/src/tracer")
install(DIRECTORY probe DESTINATION "${probe_root}")
install(FILES cudnn/convolution.h DESTINATION "${probe_root}/cudnn")
install(FILES preload/made_up_period.h preload/observer.h preload/untouched_pages.h
  DESTINATION "${probe_root}/preload")
install(FILES recorder/recorder.h DESTINATION "${probe_root}/recorder")

set(VRAMCAST_PROBES "" CACHE PATH "The folder that packaging/probes.py filled")
if(VRAMCAST_PROBES)
  install(DIRECTORY "${VRAMCAST_PROBES}/" DESTINATION "${VRAMCAST_LIBRARY_FOLDER}/probes")
endif()
