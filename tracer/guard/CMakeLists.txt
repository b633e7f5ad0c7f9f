add_library(vramcast_guard SHARED file_calls.cpp guarded_call.cpp overlay.cpp)
target_link_libraries(vramcast_guard PRIVATE vramcast_ledger ${CMAKE_DL_LIBS})
make_preloadable(vramcast_guard "${CMAKE_CURRENT_SOURCE_DIR}/exports.map")

# On x86-64 the large-file variants are the same functions under another name.
foreach(name open openat creat fopen truncate fstatat stat lstat __xstat __lxstat __fxstatat readdir)
  target_link_options(vramcast_guard PRIVATE "-Wl,--defsym=${name}64=${name}")
endforeach()
target_link_options(vramcast_guard PRIVATE
  -Wl,--defsym=__open64_2=__open_2 -Wl,--defsym=__openat64_2=__openat_2)
