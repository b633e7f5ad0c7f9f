add_library(vramcast_uploads SHARED curl_config.cpp stop_at_start.cpp upload_commands.cpp)
make_preloadable(vramcast_uploads "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")
# Every process of the command loads it, so it carries no more of the C++ runtime than it uses.
target_link_options(vramcast_uploads PRIVATE -static-libgcc -Wl,--gc-sections -Wl,--as-needed)
install(TARGETS vramcast_uploads DESTINATION "${VRAMCAST_LIBRARY_FOLDER}")
