add_library(vramcast_job_rules SHARED c_interface.cpp)
target_link_libraries(vramcast_job_rules PRIVATE vramcast_plans nlohmann_json::nlohmann_json)
set_target_properties(vramcast_job_rules PROPERTIES INSTALL_RPATH "$ORIGIN/bundled")
target_link_options(vramcast_job_rules PRIVATE -Wl,-z,defs -Wl,--as-needed -Wl,--gc-sections
  "-Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
install(TARGETS vramcast_job_rules DESTINATION "${VRAMCAST_LIBRARY_FOLDER}")
