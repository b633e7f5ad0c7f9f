// vramcast-cudnn LIBRARY: answers WorkspaceQuestions from standard input on standard output, each
// message after its length. It is a process of its own so that the simulator needs no cuDNN, and
// outlives one that crashes or aborts.

#include <unistd.h>

#include <map>

#include "proto/message_pipe.h"
#include "proto/workspace_query.pb.h"
#include "tracer/cudnn/convolution_codec.h"
#include "tracer/cudnn/workspace_ladder.h"

namespace vramcast {
namespace {

bool serve(const char* library) {
  // cuDNN may log to standard output.
  const int answers = ::dup(STDOUT_FILENO);
  ::dup2(STDERR_FILENO, STDOUT_FILENO);

  std::map<std::string, std::unique_ptr<CudnnLibrary>> by_card;
  for (pb::WorkspaceQuestion question; receive_message(STDIN_FILENO, question);) {
    const std::optional<Card> card = decode_card(question.card());
    if (!card) return false;
    std::unique_ptr<CudnnLibrary>& cudnn = by_card[question.card()];
    if (!cudnn) cudnn = CudnnLibrary::open(library, *card);
    if (!cudnn) return false;

    pb::WorkspaceAnswer answer;
    answer.set_cudnn_version(static_cast<std::int64_t>(cudnn->version));
    for (const pb::ConvolutionProblem& problem : question.problems()) {
      const std::vector<std::int64_t> ladder = workspace_ladder(*cudnn, from_message(problem));
      pb::Workspaces& workspaces = *answer.add_workspaces();
      workspaces.mutable_bytes()->Assign(ladder.begin(), ladder.end());
      workspaces.set_estimated(cudnn->answers_for_neighbour);
    }
    if (!send_message(answers, answer)) return false;
  }
  return true;
}

}  // namespace
}  // namespace vramcast

int main(int count, char** arguments) {
  return count == 2 && vramcast::serve(arguments[1]) ? 0 : 1;
}
