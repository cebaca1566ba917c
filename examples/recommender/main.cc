// This program prints the best candidates that each user has not seen. It serves the users from
// several threads, which share one Recommender.
#include <atomic>
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/flags/usage.h"
#include "absl/strings/str_format.h"
#include "examples/recommender/data.h"
#include "examples/recommender/recommender.h"
#include "tbe/status_macros.h"

ABSL_FLAG(std::string, model, "", "a model file, as `tbe quantize` makes it; none: made-up data");
ABSL_FLAG(std::string, histories, "", "safetensors with `indices`, and `offsets` or `lengths`");
ABSL_FLAG(std::string, candidates, "",
          "the same, with a bag for each user or one for all; none: every row");
ABSL_FLAG(std::string, table, "", "the table of the items, in place of the model's own features");
ABSL_FLAG(std::string, device, "auto", "cpu, cuda, cuda:N or auto");
ABSL_FLAG(uint32_t, users, 10, "how many users to serve, from the first; 0: all");
ABSL_FLAG(uint16_t, top, 5, "items for each user");
ABSL_FLAG(uint16_t, threads, 4, "request threads, 1 to 256");

namespace recommender {
namespace {

using Answer = absl::StatusOr<std::vector<ScoredItem>>;

// Each thread takes the next user that waits.
std::vector<Answer> Serve(const Recommender& recommender, const Data& data) {
  std::vector<Answer> answers(data.histories.size());
  std::atomic<size_t> next = 0;
  const auto serve = [&, top = absl::GetFlag(FLAGS_top)] {
    for (size_t user = next++; user < answers.size(); user = next++) {
      answers[user] = recommender.Rank(data.histories[user], data.CandidatesOf(user), top);
    }
  };
  std::vector<std::thread> threads(absl::GetFlag(FLAGS_threads));
  for (std::thread& thread : threads) thread = std::thread(serve);
  for (std::thread& thread : threads) thread.join();
  return answers;
}

// A bad request costs no other user their answer.
absl::Status Print(const std::vector<Answer>& answers) {
  int failed = 0;
  for (size_t user = 0; user < answers.size(); ++user) {
    if (!answers[user].ok()) {
      std::cerr << "user " << user << ": " << answers[user].status().message() << '\n';
      ++failed;
      continue;
    }
    std::cout << "user " << user << ':';
    for (const auto& [item, score] : *answers[user]) {
      std::cout << absl::StreamFormat(" %d (%.4g)", item, score);
    }
    std::cout << '\n';
  }
  if (!std::cout.flush()) return absl::DataLossError("cannot write to standard output");
  if (failed > 0) return tbe::InvalidArgument(failed, " of ", answers.size(), " requests failed");
  return absl::OkStatus();
}

absl::Status Run() {
  const Sources sources = {absl::GetFlag(FLAGS_model), absl::GetFlag(FLAGS_histories),
                           absl::GetFlag(FLAGS_candidates), absl::GetFlag(FLAGS_table)};
  const bool is_made_up = sources.model.empty();
  if (is_made_up != sources.histories.empty()) {
    return tbe::InvalidArgument("--model and --histories go together");
  }
  if (is_made_up && !(sources.candidates.empty() && sources.table.empty())) {
    return tbe::InvalidArgument("--candidates and --table need --model");
  }
  if (const int threads = absl::GetFlag(FLAGS_threads); threads < 1 || threads > 256) {
    return tbe::InvalidArgument("--threads is 1 to 256, not ", threads);
  }
  TBE_ASSIGN_OR_RETURN(Data data, is_made_up ? MakeData() : ReadData(sources));
  const size_t users = absl::GetFlag(FLAGS_users);
  if (users != 0 && users < data.histories.size()) data.histories.resize(users);

  TBE_ASSIGN_OR_RETURN(const Recommender recommender,
                       Recommender::Create(data.model, absl::GetFlag(FLAGS_device)));
  return Print(Serve(recommender, data));
}

}  // namespace
}  // namespace recommender

int main(int argc, char** argv) {
  absl::SetProgramUsageMessage("[--model=MODEL --histories=FILE]; --helpfull lists the flags");
  const absl::Status status = absl::ParseCommandLine(argc, argv).size() > 1
                                  ? tbe::InvalidArgument("name files with --model and --histories")
                                  : recommender::Run();
  if (!status.ok()) std::cerr << "error: " << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
