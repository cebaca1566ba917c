#include "tests/valkey/traffic.h"

#include <chrono>
#include <utility>

#include "tbe/cpu/engine.h"
#include "tests/support/random.h"
#include "tests/support/status.h"
#include "tests/valkey/servers.h"

namespace tbe::test {

Traffic::Traffic(const std::string& address, std::vector<Model> models, const LoadOptions& options)
    : models_(std::move(models)),
      engine_(Must(CpuEngine::Create(Must(Model::Load(address, options)), {{}, 1}))) {
  for (int seed = 0; seed < 3; ++seed) {
    Client& client = clients_.emplace_back();
    client.thread = std::thread([this, &client, seed] { LookUp(client, seed); });
  }
}

Traffic::~Traffic() {
  stop_ = true;
  for (Client& client : clients_) client.thread.join();
}

void Traffic::AwaitAnswers(int64_t version) {
  for (Client& client : clients_) client.streak = 0;
  for (Client& client : clients_) {
    Await("lookups succeed", [&] { return client.version == version && client.streak >= 5; });
  }
}

void Traffic::LookUp(Client& client, int seed) {
  constexpr int kIds = 64;
  Random random(seed);
  const auto context = Must(engine_->NewContext({kIds, 1}));
  const TableLayout& shape = models_[0].tables()[0].layout;
  const std::vector<int32_t> lengths = {kIds};
  std::vector<int64_t> ids(kIds);
  while (!stop_) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));  // the servers need a core too
    for (int64_t& id : ids) id = random.Below(shape.rows);
    std::vector<uint8_t> rows(size_t{kIds} * shape.row_bytes());
    const absl::Status status =
        context->GatherPacked({ids, {}, lengths}, {rows.data(), static_cast<int64_t>(rows.size())});
    if (!status.ok()) {
      EXPECT_TRUE(absl::StrContains(status.message(), "://127.0.0.1:") &&
                  absl::StrContains(status.message(), "node "))
          << status;
      client.streak = 0;
      ++errors_;
      continue;
    }
    const TableLayout& table = models_.at(context->version() - 1).tables()[0].layout;
    std::vector<uint8_t> expected;
    for (const int64_t id : ids) expected.insert(expected.end(), table.row(id), table.row(id + 1));
    ASSERT_TRUE(rows == expected) << "wrong rows for version " << context->version();
    client.version = context->version();
    ++client.streak;
  }
}

}  // namespace tbe::test
