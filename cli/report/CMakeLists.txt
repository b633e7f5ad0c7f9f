embed_text(cli/report/page_html.h kReportPage page/page.html)
embed_text(cli/report/style_css.h kReportStyle page/theme.css page/layout.css page/sections.css)
# They are one module, in which main.js runs last.
embed_text(cli/report/script_js.h kReportScript
  page/elements.js
  page/surface.js
  page/history.js
  page/memory_sum.js
  page/verdict.js
  page/ranks.js
  page/timeline_chart.js
  page/timeline.js
  page/contents.js
  page/advice.js
  page/grid.js
  page/segments.js
  page/assumptions.js
  page/search.js
  page/main.js)

target_sources(vramcast PRIVATE
  blocks_json.cpp card_grid.cpp project_paths.cpp report.cpp report_page.cpp)
target_link_libraries(vramcast PRIVATE ZLIB::ZLIB)
