target_sources(vramcast_simulator PRIVATE
  collective_time.cpp foreign_work.cpp kernel_constants.cpp kernel_time.cpp product_work.cpp
  step_inputs.cpp step_program.cpp step_timer.cpp streaming_work.cpp timeline.cpp work_reader.cpp)
