# Run while installing: copies what `linked_files` need, but for the libraries that every Linux has.
# The C++ runtime stays out, since a copy would displace the newer one that a PyTorch may need.
file(GET_RUNTIME_DEPENDENCIES
  MODULES ${linked_files}
  RESOLVED_DEPENDENCIES_VAR libraries
  PRE_EXCLUDE_REGEXES "^ld-linux" "^lib(c|cuda|dl|gcc_s|m|pthread|rt|stdc\\+\\+|z)\\.so")
foreach(library IN LISTS libraries)
  # Under the name that is asked for, since a wheel cannot hold links.
  cmake_path(GET library FILENAME name)
  file(REAL_PATH "${library}" content)
  file(INSTALL DESTINATION "${CMAKE_INSTALL_PREFIX}/${library_folder}/bundled"
    TYPE FILE RENAME "${name}" FILES "${content}")
endforeach()
