# What makes an installation stand alone. A wheel holds the same files, under its environment's prefix.
set(linked vramcast)
if(VRAMCAST_TRACER)
  list(APPEND linked vramcast-cudnn vramcast-servers vramcast_job_rules vramcast_recorder)
endif()
foreach(target IN LISTS linked)
  # Unlike RUNPATH, RPATH also serves what the bundled libraries need in turn.
  target_link_options(${target} PRIVATE -Wl,--disable-new-dtags)
  list(APPEND linked_files "$<TARGET_FILE:${target}>")
endforeach()

install(CODE "set(linked_files \"${linked_files}\")")
install(CODE "set(library_folder \"${VRAMCAST_LIBRARY_FOLDER}\")")
install(SCRIPT "${CMAKE_CURRENT_LIST_DIR}/bundle_libraries.cmake")
install(FILES LICENSE THIRD_PARTY_NOTICES DESTINATION "${VRAMCAST_LIBRARY_FOLDER}")

# `import vramcast` works wherever the prefix is a Python environment.
set(path_file "${CMAKE_CURRENT_LIST_DIR}/vramcast.pth")
if(SKBUILD)
  install(FILES "${path_file}" DESTINATION "${SKBUILD_PLATLIB_DIR}")
else()
  install(CODE "set(path_file \"${path_file}\")")
  install(CODE [[
    file(GLOB sites "${CMAKE_INSTALL_PREFIX}/lib/python3.*/site-packages")
    foreach(site IN LISTS sites)
      file(INSTALL "${path_file}" DESTINATION "${site}")
    endforeach()]])
endif()
