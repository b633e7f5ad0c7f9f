#pragma once

#include <filesystem>
#include <string>

namespace vramcast {

// "run" for logs/run.pt.trace.json.gz.
inline std::string bare_name(const std::filesystem::path& recording) {
  std::filesystem::path name = recording.filename();
  for (const char* ending :
       {".gz", ".vtrace", ".pickle", ".pkl", ".html", ".json", ".trace", ".pt"}) {
    if (name.extension() == ending) name = name.stem();
  }
  return name;
}

}  // namespace vramcast
