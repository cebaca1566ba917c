// Engines whose version has been replaced and deleted before they could move on.
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "tbe/cpu/engine.h"
#include "tbe/internal/rows/remote_tables.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/remap.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"
#include "tests/valkey/published.h"
#include "tests/valkey/servers.h"

namespace tbe::test {
namespace {

using std::chrono::milliseconds;

class Following : public testing::Test {
 protected:
  Server server_;
  const std::string address_ = server_.Address("m");
  const std::string version_ = MustPublish(ModelOf(1), address_);
};

std::unique_ptr<Context> ContextOn(const Model& model) {
  return Must(Must(CpuEngine::Create(model, {{}, 1}))->NewContext({1, 1}));
}

TEST_F(Following, AReaderThatWasPausedAcrossAPublishGetsTheServedVersion) {
  constexpr int kLastSeed = 5;
  const pid_t reader = fork();
  if (reader == 0) {
    alarm(100);
    EXPECT_OK(CatchExceptions([&] {
      const auto context = ContextOn(Must(Model::Load(address_, Uncached())));
      for (int seed = 1; seed <= kLastSeed; ++seed) {
        const Model expected = ModelOf(seed);
        if (seed > 1) raise(SIGSTOP);
        EXPECT_OK(LookUpAndCompare(*context, expected));
      }
      return absl::OkStatus();
    }));
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  for (int seed = 2; waitpid(reader, &status, WUNTRACED) == reader && WIFSTOPPED(status); ++seed) {
    EXPECT_OK(Publish(ModelOf(seed), address_, PromptPublish()).status());
    kill(reader, SIGCONT);
  }
  EXPECT_EQ(status, 0);
}

TEST_F(Following, EnginesOnAModelFromBeforeAPublishGetTheServedVersion) {
  LoadOptions cached = Uncached();
  cached.remote_cache_bytes = 1 << 20;
  const Model stale = Must(Model::Load(address_, cached));
  const Model next = ModelOf(2);
  MustPublish(next, address_);
  std::vector<std::thread> readers(4);
  for (std::thread& reader : readers) {
    reader = std::thread([&] {
      const auto context = ContextOn(stale);
      EXPECT_OK(LookUpAndCompare(*context, next));
      EXPECT_EQ(context->version(), 2);
    });
  }
  for (std::thread& reader : readers) reader.join();
}

TEST_F(Following, AFurtherTryWaitsForTheNewRemap) {
  const auto with_remap = [](const Model& model, int32_t row) {
    const std::vector<int32_t> remap(1'500'000, row);  // it takes several steps to download
    return Must(Model::FromTables({Must(WithArrayRemap(model.tables()[0], remap))}));
  };
  MustPublish(with_remap(ModelOf(2), 7), address_);
  const Model stale = Must(Model::Load(address_, Uncached()));
  const Model next = with_remap(ModelOf(3), 2000);
  MustPublish(next, address_);
  EXPECT_OK(LookUpAndCompare(*ContextOn(stale), next));
}

TEST_F(Following, AnEngineMovesToEveryKindOfModelThatNeedsNoForce) {
  const auto engine = Must(CpuEngine::Create(Must(Model::Load(address_, Uncached())), {{}, 1}));
  const auto row_of = [](Engine& from) {
    const std::vector<int32_t> ids = {1}, offsets = {0, 1};
    std::vector<float> row(128);
    EXPECT_OK(from.Sequence({ids, offsets}, row));
    return row;
  };
  Random random(1);
  // The table gets another format, and then the name that a TorchRec checkpoint has for it.
  for (const char* name : {"t", "sparse.embedding_bags.t.weight", "t"}) {
    const Table table = RandomTable(name, {RowFormat::kInt8, 128, 9}, random);
    MustPublish(Must(Model::FromTables({table, SmallTable("u")})), address_);
    EXPECT_EQ(row_of(*engine), row_of(*Must(CpuEngine::Create(Must(Model::FromTables({table}))))));
  }
  EXPECT_EQ(Must(engine->Stats()).tables.size(), 2);
}

TEST_F(Following, RowsThatTheServedVersionHasLostAreStillAnError) {
  const auto context = ContextOn(Must(Model::Load(address_, Uncached(std::chrono::hours(1)))));
  server_.Call({"DEL", "tbe:m:" + version_ + ":0"});
  EXPECT_TRUE(
      IsError(LookUpAndCompare(*context, ModelOf(1)), absl::StatusCode::kDataLoss, "missing"));
}

TEST_F(Following, TheTriesOfALookupShareOneDeadline) {
  constexpr milliseconds kDeadline(300);
  absl::StatusOr<Model> remote;
  Await("it opens", [&] { return (remote = Model::Load(address_, Uncached(kDeadline))).ok(); });
  const RowSource& source = *remote->tables()[0].source;
  EXPECT_EQ(source.deadline(), kDeadline);
  {
    const ScopedLookupStart start;
    std::this_thread::sleep_for(kDeadline);  // as if earlier tries had taken so long
    EXPECT_TRUE(absl::IsDeadlineExceeded(ReadAndCompare(*remote, ModelOf(1))));
    EXPECT_TRUE(absl::IsDeadlineExceeded(source.Successor().status()));
  }
  Await("a new lookup succeeds", [&] { return ReadAndCompare(*remote, ModelOf(1)).ok(); });
}

TEST_F(Following, AnEngineGoesBackToAVersionThatLacksATableWhichItHasAdded) {
  const auto context = ContextOn(Must(Model::Load(address_, Uncached())));
  const Model next = ModelOf(2);
  Table added = next.tables()[0];
  added.name = "z";
  std::vector<Table> tables(next.tables().begin(), next.tables().end());
  tables.push_back(added);
  MustPublish(Must(Model::FromTables(tables)), address_);
  EXPECT_OK(LookUpAndCompare(*context, next));
  PublishOptions forced = PromptPublish();
  forced.force = true;
  EXPECT_OK(Publish(ModelOf(1), address_, forced).status());
  EXPECT_OK(LookUpAndCompare(*context, ModelOf(1)));
}

}  // namespace
}  // namespace tbe::test
