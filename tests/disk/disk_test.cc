// Disk tables: where they are placed, how they are swapped, and what a bad file or disk gives.
#include <fcntl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <future>

#include "absl/strings/str_cat.h"
#include "tbe/internal/util/await.h"
#include "tests/disk/restricted.h"
#include "tests/files/files.h"
#include "tests/support/backend.h"
#include "tests/support/call.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

namespace fs = std::filesystem;
using Code = absl::StatusCode;

struct Way {
  Device device;
  bool by_threads;
};

constexpr char kLarge[] = "t0000";
constexpr char kSmall[] = "t0001";
constexpr int64_t kRows = 40'000;

class Disk : public InEmptyDirectory, public testing::WithParamInterface<Way> {
 protected:
  void SetUp() override {
    InEmptyDirectory::SetUp();
    if (GetParam().device == Device::kGpu) RequireGpu();
    options.threads = 1;
    options.disk.tables = {kLarge};
    options.disk.cache_bytes = 0;
    options.disk.deadline = std::chrono::minutes(1);
    options.log = [this](absl::string_view line) { absl::StrAppend(&log, line, "\n"); };
    rows = Write("m");
  }

  Model Write(const std::string& path) {
    Model model = RandomModel({{RowFormat::kInt4, 128, kRows}, {RowFormat::kFp16, 8, 100}}, random);
    Must(model.Save(path));
    return model;
  }

  void Restricted(absl::FunctionRef<void()> work, Refusals refusals = {}) {
    refusals.io_uring = refusals.io_uring || GetParam().by_threads;
    WithRefusals(refusals, work);
  }

  absl::Status Serve(const Model& model, const Refusals& refusals = {}) {
    absl::Status status;
    Restricted(
        [&] {
          auto made =
              CreateEngine(model, GetParam().device == Device::kCpu ? "cpu" : "cuda", options);
          status = made.status();
          engine = made.ok() ? *std::move(made) : nullptr;
        },
        refusals);
    return status;
  }

  absl::Status Swap(const Model& model) {
    absl::Status status;
    Restricted([&] { status = engine->Swap(model).status(); });
    return status;
  }

  // Looks up random ids, and expects those of `rows` if that succeeds.
  absl::Status LookUp(const Engine& in, int ids = 200) {
    const Plan plan = Must(Plan::Create(*rows));
    const StagedCall call({plan, RandomBatch(plan, {ids, 5}, random), {Lookup::kSequence}},
                          MemoryOf(Device::kCpu));
    absl::Status status = call.Start(in, {});
    if (status.ok()) call.ExpectAsReference();
    return status;
  }
  absl::Status LookUp() { return LookUp(*engine); }

  TableStats StatsOf(int table) const { return Must(engine->Stats()).tables[table]; }

  // Puts another open file in the place of the descriptor through which the engine reads "m".
  static void ReplaceDescriptors(int other) {
    std::vector<int> found;
    for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
      std::error_code gone;
      const int descriptor = std::stoi(entry.path().filename());
      if (fs::equivalent(entry.path(), "m", gone)) found.push_back(descriptor);
    }
    // The first one is what the engine checks for changes, and the last is what it reads.
    ASSERT_EQ(dup2(other, found.back()), found.back());
  }

  Random random{1};
  std::optional<Model> rows;
  DeviceOptions options;
  std::string log;
  std::unique_ptr<Engine> engine;
};

const auto kNameOfDevice = [](const testing::TestParamInfo<Way>& info) {
  return testing::PrintToString(info.param.device);
};
INSTANTIATE_TEST_SUITE_P(Ring, Disk,
                         testing::Values(Way{Device::kCpu, false}, Way{Device::kGpu, false}),
                         kNameOfDevice);
INSTANTIATE_TEST_SUITE_P(Threads, Disk,
                         testing::Values(Way{Device::kCpu, true}, Way{Device::kGpu, true}),
                         kNameOfDevice);

TEST_P(Disk, TakesNoMemoryForTheRowsAndSaysHowItReadsThem) {
  ASSERT_OK(Serve(Streamed("m"), {false, /*direct=*/true}));
  EXPECT_OK(LookUp(*engine, 9000));
  const bool has_ring = !GetParam().by_threads && HasIoUring();
  const TableStats stats = StatsOf(0);
  EXPECT_EQ(stats.residence, Residence::kDisk);
  EXPECT_EQ(stats.host_bytes + stats.gpu_bytes, 0);
  EXPECT_EQ(stats.uses_io_uring, has_ring);
  EXPECT_FALSE(stats.uses_direct_io);
  EXPECT_NE(StatsOf(1).residence, Residence::kDisk);
  EXPECT_TRUE(absl::StrContains(log, has_ring ? R"(in "m" are read with io_uring)"
                                              : R"(in "m" are read by threads (io_uring cannot)"));
  EXPECT_TRUE(absl::StrContains(log, "through the page cache (O_DIRECT is refused")) << log;
  const Ints ids = {1};
  const std::vector<float> row(128);
  EXPECT_TRUE(
      IsError(engine->Update({RowChange::Floats(kLarge, ids, {row.data(), 1, 128})}).status(),
              Code::kFailedPrecondition, "on disk"));
}

TEST_P(Disk, SharesOneCacheAmongVersionsAndServesNoOldRow) {
  options.disk.cache_bytes = 8 << 20;
  ASSERT_OK(Serve(Streamed("m")));
  EXPECT_OK(LookUp(*engine, 30'000));
  EXPECT_EQ(StatsOf(0).source_cache_hits, 0);
  EXPECT_OK(LookUp());
  EXPECT_GT(StatsOf(0).source_cache_hits, 50);

  const Model first = *rows;
  const Model second = Write("m");  // This renames a new file over the served one.
  EXPECT_OK(LookUp());
  const auto staged = Must(engine->Stage(Streamed("m")));
  Must(staged->Commit({/*keep_previous=*/true}));
  rows = second;
  EXPECT_OK(LookUp());
  EXPECT_EQ(StatsOf(0).residence, Residence::kDisk);
  EXPECT_EQ(Must(engine->Stats()).source_cache_bytes, 8 << 20);
  fs::remove("m");
  Must(engine->Rollback());
  rows = first;
  EXPECT_OK(LookUp());
  EXPECT_TRUE(IsInvalid(Swap(second), "does not come straight from a model file"));
}

TEST_P(Disk, OutlastsAllThatChangesNoByteOfTheFile) {
  ASSERT_OK(Serve(Streamed("m")));
  fs::create_hard_link("m", "link");
  fs::permissions("m", fs::perms::owner_read);
  fs::rename("m", "moved");
  EXPECT_OK(LookUp());
  fs::remove("moved");
  fs::remove("link");
  EXPECT_OK(LookUp());
}

TEST_P(Disk, IsSavedAndCopiedFromItsFile) {
  ASSERT_OK(Serve(Streamed("m")));
  Must(engine->Save("saved"));
  EXPECT_EQ(ReadFile("saved"), ReadFile("m"));
  const auto in_memory = Must(CopyEngine(*engine, "cpu"));
  const auto on_disk = Must(CopyEngine(*engine, "cpu", options));
  engine.reset();
  EXPECT_EQ(Must(in_memory->Stats()).tables[0].residence, Residence::kHost);
  EXPECT_EQ(Must(on_disk->Stats()).tables[0].residence, Residence::kDisk);
  EXPECT_OK(LookUp(*in_memory));
  EXPECT_OK(LookUp(*on_disk));
}

TEST_P(Disk, IsChosenByABudgetThatSwapsKeepTo) {
  options.disk = {{}, 1 << 20};
  options.host_tables = {kLarge, kSmall};
  ASSERT_OK(Serve(Streamed("m")));
  EXPECT_EQ(StatsOf(0).residence, Residence::kDisk);
  EXPECT_EQ(StatsOf(1).residence, Residence::kHost);
  EXPECT_EQ(Must(engine->Stats()).source_cache_bytes, 1 << 18);
  EXPECT_TRUE(absl::StrContains(log, R"(leaves on disk: "t0000")")) << log;
  EXPECT_OK(LookUp());

  const TableSpec tiny = {RowFormat::kInt4, 128, 5};
  const TableSpec large = {RowFormat::kFp16, 8, 100'000};
  Must(RandomModel({tiny, large}, random).Save("next"));
  EXPECT_TRUE(IsError(Swap(Streamed("next")), Code::kResourceExhausted, "the budget is 1048576"));
  Must(RandomModel({tiny, {RowFormat::kFp16, 8}, large}, random).Save("next"));
  options.gpu_budget_bytes = 0;
  ASSERT_OK(Serve(Streamed("m")));
  EXPECT_OK(Swap(Streamed("next")));
  EXPECT_EQ(StatsOf(0).residence, Residence::kDisk);
  EXPECT_EQ(StatsOf(2).residence, Residence::kDisk);

  options.disk.host_budget_bytes = 8 << 20;
  ASSERT_OK(Serve(Streamed("m")));
  EXPECT_EQ(StatsOf(0).residence, Residence::kHost);
  EXPECT_EQ(Must(engine->Stats()).source_cache_bytes, 0);
}

TEST_P(Disk, RefusesOptionsThatCannotBeMet) {
  const Model model = Streamed("m");
  EXPECT_TRUE(IsInvalid(Serve(*rows), "does not come straight from a model file"));
  const auto with = [&](DiskOptions disk) {
    options.disk = std::move(disk);
    return Serve(model);
  };
  EXPECT_TRUE(IsInvalid(with({{"z"}}), R"("z" is to stay on disk, but the model lacks it)"));
  EXPECT_TRUE(IsInvalid(with({{}, 5, 6}), "less than the cache's 6"));
  EXPECT_TRUE(IsInvalid(with({{}, -1}), "negative"));
  EXPECT_TRUE(IsInvalid(with({{}, {}, {}, std::chrono::seconds(0)}), "deadline of 0 ms"));
  EXPECT_TRUE(IsError(with({{kLarge}, {}, INT64_MAX}), Code::kResourceExhausted, "a cache of"));
  options.capacities = {{kLarge, 5}};
  EXPECT_TRUE(IsInvalid(with({{kLarge}}), "has a capacity"));
}

TEST_P(Disk, IsVerifiedWhenItIsOpened) {
  std::string bytes = ReadFile("m");
  bytes[bytes.size() / 2] ^= 1;
  WriteFile("damaged", bytes);
  ASSERT_OK(Serve(Streamed("m")));
  EXPECT_TRUE(IsError(Swap(Streamed("damaged")), Code::kDataLoss, R"("damaged": it is damaged)"));
  EXPECT_OK(LookUp());
  EXPECT_OK(Swap(Streamed("damaged", /*verify=*/false)));
}

TEST_P(Disk, ThatIsCutShortOrOverwrittenFailsUntilASwap) {
  const auto overwrite = [] {
    std::fstream("m", std::ios::in | std::ios::out).seekp(1 << 20) << std::string(1 << 20, '\0');
  };
  const std::function<void()> changes[] = {
      [] { fs::resize_file("m", 0); },
      [] { fs::resize_file("m", fs::file_size("m") / 2 + 1); },
      overwrite,
      [&] {
        const auto time = fs::last_write_time("m");
        overwrite();
        fs::last_write_time("m", time);
      },
  };
  options.disk.cache_bytes = 1 << 20;
  ASSERT_OK(Serve(Streamed("m")));
  for (const auto& change : changes) {
    EXPECT_OK(LookUp());
    change();
    for (int time = 0; time < 2; ++time) {
      EXPECT_TRUE(IsError(LookUp(), Code::kDataLoss, R"("m": it has been cut short, overwritten)"));
    }
    fs::remove("m");
    rows = Write("m");
    EXPECT_OK(Swap(Streamed("m")));
  }
}

TEST_P(Disk, IsNotSwitchedToIfItsFileHasChangedMeanwhile) {
  ASSERT_OK(Serve(Streamed("m")));
  rows = Write("next");
  ASSERT_OK(Must(engine->Stage(Streamed("next")))->Commit({/*keep_previous=*/true}).status());
  fs::resize_file("m", 0);
  EXPECT_TRUE(IsError(engine->Rollback().status(), Code::kDataLoss, R"("m": it has been cut)"));
  Write("last");
  const auto staged = Must(engine->Stage(Streamed("last")));
  fs::resize_file("last", 0);
  EXPECT_TRUE(IsError(staged->Commit().status(), Code::kDataLoss, R"("last": it has been cut)"));
  EXPECT_OK(LookUp());
}

TEST_P(Disk, NeverGivesOtherRowsWhileItIsBeingOverwritten) {
  Write("other");
  const std::string other = ReadFile("other");
  ASSERT_OK(Serve(Streamed("m")));
  auto written = std::async(std::launch::async, [&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::fstream("m", std::ios::in | std::ios::out) << other;
  });
  absl::Status status;
  while (status.ok()) status = LookUp(*engine, 2000);
  EXPECT_TRUE(IsError(status, Code::kDataLoss, "overwritten"));
  written.get();
}

TEST_P(Disk, IsReadByThreadsOnceNoMoreRingsCanBeHad) {
  ASSERT_OK(Serve(Streamed("m", /*verify=*/false)));
  Restricted([&] { EXPECT_OK(LookUp()); }, {/*io_uring=*/true});
  EXPECT_FALSE(StatsOf(0).uses_io_uring);
}

TEST_P(Disk, WhoseReadsFailNamesTheFile) {
  ASSERT_OK(Serve(Streamed("m", /*verify=*/false)));
  if (StatsOf(0).uses_io_uring && StatsOf(0).uses_direct_io) {
    const int directory = open(".", O_RDONLY);
    ReplaceDescriptors(directory);
    close(directory);
    EXPECT_TRUE(IsError(LookUp(), Code::kFailedPrecondition, R"("m": cannot read it: Is a dir)"));
    return;
  }
  // The reading threads start with the first lookup, and inherit its filter.
  Restricted(
      [&] { EXPECT_TRUE(IsError(LookUp(), Code::kUnknown, R"("m": cannot read it: Input)")); },
      {/*io_uring=*/true, false, /*reads=*/true});
}

TEST_P(Disk, ThatHangsFailsAtTheDeadlineAndHoldsNothingUp) {
  options.disk.deadline = std::chrono::milliseconds(300);
  ASSERT_OK(Serve(Streamed("m", /*verify=*/false)));
  HungReads hung;
  for (int time = 0; time < 2; ++time) {
    hung.Run([&] {
      EXPECT_TRUE(
          IsError(LookUp(), Code::kDeadlineExceeded, R"("m": the disk finished only 0 of)"));
    });
  }
  rows = Write("next");
  EXPECT_OK(Swap(Streamed("next")));
  EXPECT_TRUE(Await([&] { return LookUp().ok(); }, std::chrono::seconds(30)));
  engine.reset();
}

TEST_P(Disk, ServesAForkedChild) {
#if defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "ThreadSanitizer cannot start threads after a fork";
#endif
  if (GetParam().device == Device::kGpu) GTEST_SKIP() << "a forked child cannot use a GPU";
  options.disk.cache_bytes = 1 << 20;
  ASSERT_OK(Serve(Streamed("m")));
  EXPECT_OK(LookUp());
  const pid_t child = fork();
  EXPECT_OK(LookUp());
  if (child == 0) {
    engine.reset();
    _exit(HasFailure() ? 1 : 0);
  }
  int status = -1;
  waitpid(child, &status, 0);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace tbe::test
