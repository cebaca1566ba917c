// Prints the best unseen items for each user, served from several request threads.
#include <algorithm>
#include <atomic>
#include <iostream>
#include <string>
#include <thread>
#include <utility>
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
ABSL_FLAG(std::string, table, "", "the table of the items, if the model has several");
ABSL_FLAG(std::string, device, "auto", "cpu, cuda, cuda:N or auto");
ABSL_FLAG(uint32_t, users, 10, "how many users to serve, from the first; 0: all");
ABSL_FLAG(uint16_t, top, 5, "items for each user");
ABSL_FLAG(uint16_t, threads, 4, "request threads, 1 to 256");

namespace recommender {
namespace {

using Answer = absl::StatusOr<std::vector<ScoredItem>>;

// Each thread has a session of its own, and takes the next user that waits.
absl::StatusOr<std::vector<Answer>> Serve(const Catalog& catalog,
                                          const std::vector<History>& histories) {
  size_t longest = 1;
  for (const History& history : histories) longest = std::max(longest, history.size());
  std::vector<Session> sessions;
  while (sessions.size() < absl::GetFlag(FLAGS_threads)) {
    TBE_ASSIGN_OR_RETURN(Session session, Session::Create(catalog, static_cast<int64_t>(longest)));
    sessions.push_back(std::move(session));
  }

  std::vector<Answer> answers(histories.size());
  std::atomic<size_t> next = 0;
  const auto serve = [&, top = absl::GetFlag(FLAGS_top)](Session* session) {
    for (size_t user = next++; user < histories.size(); user = next++) {
      answers[user] = session->Recommend(histories[user], top);
    }
  };
  std::vector<std::thread> threads;
  threads.reserve(sessions.size());
  for (Session& session : sessions) threads.emplace_back(serve, &session);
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
  const std::string model = absl::GetFlag(FLAGS_model), histories = absl::GetFlag(FLAGS_histories);
  if (model.empty() != histories.empty()) {
    return tbe::InvalidArgument("--model and --histories go together");
  }
  if (const int threads = absl::GetFlag(FLAGS_threads); threads < 1 || threads > 256) {
    return tbe::InvalidArgument("--threads is 1 to 256, not ", threads);
  }
  TBE_ASSIGN_OR_RETURN(Data data, model.empty() ? MakeData() : ReadData(model, histories));
  const size_t users = absl::GetFlag(FLAGS_users);
  if (users != 0 && users < data.histories.size()) data.histories.resize(users);

  std::string table = absl::GetFlag(FLAGS_table);
  if (table.empty()) {
    if (data.model.tables().size() > 1) {
      return tbe::InvalidArgument("the model has several tables: name one with --table");
    }
    table = data.model.tables()[0].name;
  }
  TBE_ASSIGN_OR_RETURN(const Catalog catalog,
                       Catalog::Create(data.model, table, absl::GetFlag(FLAGS_device)));
  TBE_ASSIGN_OR_RETURN(const auto answers, Serve(catalog, data.histories));
  return Print(answers);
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
