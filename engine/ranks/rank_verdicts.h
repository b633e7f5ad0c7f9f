#pragma once

// From a prediction for each kind of rank to that of the job.

#include "engine/prediction.h"

namespace vramcast {

struct KindPrediction {
  const pb::Trace* trace;
  Prediction prediction;
};

// The figures are the fullest rank's, the verdict is the worst, and the step is the slowest's, with
// a pipeline's bubble.
Prediction of_whole_job(std::vector<KindPrediction> kinds);

}  // namespace vramcast
