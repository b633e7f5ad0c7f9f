add_library(vramcast_shortcut SHARED plain_paths.cpp read_log.cpp reading_calls.cpp)
target_link_libraries(vramcast_shortcut PRIVATE ${CMAKE_DL_LIBS})
make_preloadable(vramcast_shortcut "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

# On x86-64 the large-file variants are the same functions under another name.
foreach(name open openat fopen fcntl fstat fstatat stat lstat __fxstat __xstat __lxstat)
  target_link_options(vramcast_shortcut PRIVATE "-Wl,--defsym=${name}64=${name}")
endforeach()
target_link_options(vramcast_shortcut PRIVATE -Wl,--defsym=__open64_2=__open_2)
