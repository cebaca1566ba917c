// Models that stream from a file, Engine::Save, and what can happen to a file meanwhile.
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "tbe/remap.h"
#include "tests/refresh/fixture.h"
#include "tests/support/memory_source.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;
using Names = std::set<std::string>;

Model Streamed(const std::string& path) {
  LoadOptions options;
  options.stream = true;
  return Must(Model::Load(path, options));
}

void FlipByte(const std::string& path, int64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(offset).get();
  file.seekp(offset).put(static_cast<char>(byte ^ 1));
}

int64_t MiddleOf(const std::string& path) {
  return static_cast<int64_t>(std::filesystem::file_size(path) / 2);
}

class Streams : public RefreshTest {
 protected:
  // Its first table has several checksums, which end within rows.
  Model LargeModel(int64_t rows = 2500) {
    const Ints array = {4, -1, 0};
    return ModelOf({NewTable("a", rows, RowFormat::kInt8, 1001),
                    Must(WithArrayRemap(NewTable("b", 5), array)), NewTable("e", 0),
                    NewKeyedTable("k", {9, 3})});
  }

  // Runs `fault` when the first allocation is asked of it: a load has then read the header only.
  class Meddler : public Allocator {
   public:
    explicit Meddler(std::function<void()> fault) : fault_(std::move(fault)) {}

    void* Allocate(int64_t bytes) override {
      std::call_once(once_, fault_);
      return HugePageAllocator()->Allocate(bytes);
    }
    void Free(void* data, int64_t bytes) override { HugePageAllocator()->Free(data, bytes); }

   private:
    std::function<void()> fault_;
    std::once_flag once_;
  };

  static absl::StatusOr<Model> LoadWhile(std::function<void()> fault) {
    LoadOptions options;
    options.allocator = std::make_shared<Meddler>(std::move(fault));
    return Model::Load("m", options);
  }
};

TBE_AT_EVERY_SITE(Streams);

TEST_P(Streams, AreServedSwappedAndUpdatedWithoutTheirFile) {
  options.capacities = {{"k", 4}};
  for (const int64_t rows : {2500, 3}) {
    const Model contents = LargeModel(rows);
    ASSERT_OK(contents.Save("m"));
    const Model streamed = Streamed("m");
    EXPECT_EQ(streamed.tables()[0].layout.data, nullptr);
    engine == nullptr ? Serve(streamed, contents) : Swap(streamed, contents);
    std::filesystem::resize_file("m", 0);
    Update(NewChanges().Put("a", {rows - 1}).Put("b", {0}).Put("k", {1, 2}));
    ExpectServed();
  }
}

TEST_P(Streams, CutShortOrDamagedLeaveTheOldVersionServing) {
  Serve(LargeModel(10));
  ExpectServed();
  const int64_t bytes = LiveBytes();
  for (const bool cut : {false, true}) {
    ASSERT_OK(LargeModel().Save("m"));
    const Model streamed = Streamed("m");
    cut ? std::filesystem::resize_file("m", MiddleOf("m")) : FlipByte("m", MiddleOf("m"));
    const char* words = cut ? "cut short" : R"(table "a")";
    ExpectRefused(engine->Swap(streamed), Code::kDataLoss, words);
    EXPECT_TRUE(IsError(CreateAt(GetParam(), streamed, options).status(), Code::kDataLoss, words));
    EXPECT_TRUE(IsError(streamed.Save("copy"), Code::kDataLoss, words));
    EXPECT_EQ(ListDirectory(), Names{"m"});
    EXPECT_EQ(LiveBytes(), bytes);
  }
}

TEST_P(Streams, ReplacedMeanwhileGiveTheFileThatWasOpened) {
  const Model contents = LargeModel();
  ASSERT_OK(contents.Save("m"));
  const Model streamed = Streamed("m");
  ASSERT_OK(LargeModel().Save("m"));
  Serve(streamed, contents);
  ExpectServed();
}

TEST_P(Streams, OverwrittenInPlaceWithAnotherModelAreRefused) {
  Serve(LargeModel(10));
  ASSERT_OK(LargeModel().Save("m"));
  ASSERT_OK(LargeModel().Save("other"));
  const Model streamed = Streamed("m");
  std::fstream("m", std::ios::in | std::ios::out | std::ios::binary) << ReadFile("other");
  ExpectRefused(engine->Swap(streamed), Code::kDataLoss, R"(table "a")");
}

TEST_P(Streams, ThatFailHalfWayLeaveTheOldVersionServing) {
  Serve(NewModel(10));
  Table failing = NewTable("b", 400'000, RowFormat::kFp16, 5);
  failing.layout.data = nullptr;
  failing.read = [](int64_t first, int64_t count, uint8_t* out) {
    EXPECT_LE(count * 10, 1 << 20) << "a stream needs no large buffer";
    std::fill_n(out, count * 10, 0);
    return first + count < 300'000 ? absl::OkStatus() : absl::UnavailableError("the disk is gone");
  };
  ExpectRefused(engine->Swap(ModelOf({NewTable("a", 3), failing})), Code::kUnavailable,
                "the disk is gone");
}

using Loads = Streams;
TBE_ON_THE_CPU(Loads);

TEST_P(Loads, OfAFileThatChangesMeanwhileGiveAnErrorOrOneWholeModel) {
  const Model contents = LargeModel();
  shadow.Swap(contents);
  ASSERT_OK(contents.Save("m"));
  EXPECT_TRUE(shadow.Matches(Must(LoadWhile([&] { Must(LargeModel().Save("m")); }))));
  EXPECT_FALSE(shadow.Matches(Must(Model::Load("m"))));
  EXPECT_TRUE(IsError(LoadWhile([] { FlipByte("m", MiddleOf("m")); }).status(), Code::kDataLoss,
                      R"(table "a")"));
  ASSERT_OK(contents.Save("m"));
  EXPECT_TRUE(IsError(LoadWhile([] { std::filesystem::resize_file("m", MiddleOf("m")); }).status(),
                      Code::kDataLoss, "cut short"));
}

TEST_P(Loads, AreStreamedOrMappedButNotBoth) {
  ASSERT_OK(NewModel(3).Save("m"));
  LoadOptions both;
  both.map = both.stream = true;
  EXPECT_TRUE(IsInvalid(Model::Load("m", both).status(), "stream"));
}

// Whatever the pieces that an engine asks for, each byte is verified.
TEST_P(Loads, OfAnyRangeOfAStreamAreVerified) {
  const Model contents = LargeModel();
  const TableLayout& layout = contents.tables()[0].layout;
  ASSERT_OK(contents.Save("m"));
  const Model streamed = Streamed("m");
  const auto read = [&](int64_t first, int64_t count) {
    Bytes rows(count * layout.stride);
    const absl::Status status = ReadRows(streamed.tables()[0], first, count, rows.data());
    EXPECT_TRUE(!status.ok() || std::equal(rows.begin(), rows.end(), layout.row(first)));
    return status;
  };
  for (int round = 0; round < 10; ++round) {
    const int64_t first = random.Below(layout.rows);
    EXPECT_OK(read(first, random.Below(layout.rows - first + 1)));
  }
  FlipByte("m", Must(Safetensors::Open("m")).Find("table/a")->offset + 1500 * layout.stride);
  EXPECT_TRUE(absl::IsDataLoss(read(1500, 1)));
  EXPECT_TRUE(absl::IsDataLoss(read(1, 2498)));
}

using Saves = Streams;
TBE_AT_EVERY_SITE(Saves);

TEST_P(Saves, WriteTheFileOfTheModelThatWasGiven) {
  const Model model = LargeModel();
  Serve(model);
  ASSERT_OK(model.Save("given"));
  EXPECT_EQ(Must(engine->Save("served")), 1);
  EXPECT_TRUE(ReadFile("served") == ReadFile("given"));
}

TEST_P(Saves, HaveTheSwapsAndTheUpdates) {
  options.capacities = {{"k", 100}};
  Serve(LargeModel());
  Swap(ModelOf({NewTable("e", 4)}));
  Update(NewChanges().Put("a", {0, 2499}).Put("e", {3}).Erase("k", {9}).Put("k", {1, 2}));
  EXPECT_EQ(Must(engine->Save("m")), 3);
  EXPECT_TRUE(shadow.Matches(Must(Model::Load("m"))));
}

TEST_P(Saves, FetchRemoteRows) {
  const Model contents = LargeModel();
  Serve(Remote(contents), contents);
  Must(engine->Save("m"));
  EXPECT_TRUE(shadow.Matches(Must(Model::Load("m"))));
}

TEST_P(Saves, RefuseToLoseATableThatTheFeaturesLeftOut) {
  options.features = {{"a"}, {"k"}};
  Serve(NewModel(5));
  WriteFile("m", "old");
  ExpectRefused(engine->Save("m"), Code::kFailedPrecondition, R"("b")");
  EXPECT_EQ(ReadFile("m"), "old");
}

TEST_P(Saves, AmidUpdatesHaveTheVersionThatTheyName) {
  Serve(NewModel(2000));
  Changes even = NewChanges();
  Changes odd = NewChanges();
  even.Packed("a", Range(0, 2000)).Erase("k", {1000}).Packed("k", {5});
  odd.Packed("a", Range(0, 2000)).Erase("k", {5}).Packed("k", {1000});
  Update(even);
  const Shadow of_even = shadow;
  Update(odd);
  std::atomic<bool> done = false;
  std::thread updater([&] {
    while (!done) EXPECT_OK(engine->Update((++version % 2 == 0 ? even : odd).batch).status());
  });
  for (int round = 0; round < 10; ++round) {
    const absl::StatusOr<int64_t> saved = engine->Save("m");
    const absl::StatusOr<Model> loaded = saved.ok() ? Model::Load("m") : saved.status();
    EXPECT_TRUE(loaded.ok() ? (*saved % 2 == 0 ? of_even : shadow).Matches(*loaded)
                            : IsOk(loaded.status()));
    if (GetParam() == Site::kGpu) continue;
    EXPECT_OK(engine->model().Save("m"));
    const absl::StatusOr<Model> either = Model::Load("m");
    EXPECT_TRUE(either.ok() && (of_even.Matches(*either) || shadow.Matches(*either)));
  }
  done = true;
  updater.join();
}

TEST_P(Saves, ToAFullDiskLeaveTheOldFileAndTheEngineAsTheyWere) {
  Serve(LargeModel());
  Must(engine->Save("m"));
  const std::string old = ReadFile("m");
  Update(NewChanges().Put("a", {0}));
  rlimit limit = {};
  ASSERT_EQ(getrlimit(RLIMIT_FSIZE, &limit), 0);
  std::signal(SIGXFSZ, SIG_IGN);
  for (const size_t room : {size_t{0}, old.size() / 2, old.size() - 1}) {
    const rlimit small = {room, limit.rlim_max};
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &small), 0);
    const absl::Status status = engine->Save("m").status();
    ASSERT_EQ(setrlimit(RLIMIT_FSIZE, &limit), 0);
    EXPECT_TRUE(IsOutOfRange(status, "cannot write it"));
    EXPECT_TRUE(ReadFile("m") == old);
    EXPECT_EQ(ListDirectory(), Names{"m"});
  }
  Update(NewChanges().Put("a", {1}));
  ExpectServed();
}

// A child of this process cannot use CUDA.
using KilledWriters = RefreshTest;
TBE_ON_THE_CPU(KilledWriters);

TEST_P(KilledWriters, LeaveTheLastVersionThatTheySavedOrTheNext) {
  constexpr int64_t kRows = 20000;
  const Ints ids = Range(0, kRows);
  void* shared = mmap(nullptr, 1, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  ASSERT_NE(shared, MAP_FAILED);
  auto& saved = *new (shared) std::atomic<int>(0);
  // Each element of the table counts the saves.
  const auto keep_saving = [&]() -> absl::Status {
    for (;; ++saved) {
      const std::vector<float> values(kRows * 4, static_cast<float>(saved + 1));
      const auto updated = engine->Update({RowChange::Floats("a", ids, {values.data(), kRows, 4})});
      const auto written = updated.ok() ? engine->Save("m") : updated;
      if (!written.ok()) return written.status();
    }
  };
  Serve(ModelOf({NewTable("a", kRows, RowFormat::kFp32, 4)}));
  for (int round = 0; round < 25; ++round) {
    const int before = saved;
    const pid_t writer = fork();
    ASSERT_GE(writer, 0);
    if (writer == 0) _exit(static_cast<int>(keep_saving().code()));
    EXPECT_TRUE(Eventually([&] { return saved > before; }));
    std::this_thread::sleep_for(std::chrono::microseconds(random.Below(5000)));
    kill(writer, SIGKILL);
    int how = 0;
    ASSERT_EQ(waitpid(writer, &how, 0), writer);
    ASSERT_TRUE(testing::KilledBySignal(SIGKILL)(how));
    LoadOptions alone;
    alone.threads = 1;
    const std::vector<float> values = ValuesOf(Must(Model::Load("m", alone)).tables()[0]);
    EXPECT_TRUE(values == std::vector<float>(kRows * 4, saved) ||
                values == std::vector<float>(kRows * 4, saved + 1));
    EXPECT_LE(ListDirectory().size(), 2);
  }
  Must(engine->Save("m"));
  EXPECT_EQ(ListDirectory(), Names{"m"});
  munmap(shared, 1);
}

}  // namespace
}  // namespace tbe::test
