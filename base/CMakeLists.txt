add_library(vramcast_base STATIC
  bytes.cpp deadline.cpp file.cpp installation.cpp output_file.cpp parallel.cpp process.cpp
  secret_names.cpp secrets.cpp text.cpp toml_file.cpp typed_file.cpp)
target_link_libraries(vramcast_base PUBLIC fmt::fmt Threads::Threads rt
  PRIVATE Boost::headers tomlplusplus::tomlplusplus)
