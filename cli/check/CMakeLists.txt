target_sources(vramcast PRIVATE check.cpp junit.cpp markdown.cpp result_view.cpp views.cpp)
target_link_libraries(vramcast PRIVATE vramcast_gate pugixml::pugixml)
