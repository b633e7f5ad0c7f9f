# Makes the text of some files, one after another, available as a constant in a generated header.
function(embed_text header constant)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${ARGN})
  set(text "")
  foreach(file IN LISTS ARGN)
    file(READ "${file}" part)
    string(APPEND text "${part}")
  endforeach()
  string(REGEX MATCH "[a-z]+$" kind "${ARGV2}")
  file(CONFIGURE OUTPUT "${PROJECT_BINARY_DIR}/generated/${header}" @ONLY
    CONTENT "#pragma once\ninline constexpr const char* @constant@ = R\"@kind@(@text@)@kind@\";\n")
endfunction()
