add_library(vramcast_engine STATIC
  answers.cpp
  doubt_finder.cpp
  doubts/card_doubts.cpp
  doubts/coverage_doubts.cpp
  doubts/library_doubts.cpp
  doubts/order_doubt.cpp
  doubts/size_doubts.cpp
  engine.cpp
  further/further_runs.cpp
  further/law_fit.cpp
  further/size_runs.cpp
  further/storage_sites.cpp
  further/variant_runs.cpp
  hindrances.cpp
  import_doubts.cpp
  predictor.cpp
  runner.cpp
  shared_runs.cpp
  step_spread.cpp
  verdict.cpp
  verdict_on_own_card.cpp
  workers.cpp)
target_link_libraries(vramcast_engine PUBLIC vramcast_launcher vramcast_simulator)
