#include "tests/refresh/fixture.h"

#include <numeric>
#include <thread>
#include <utility>

#include "absl/strings/str_cat.h"
#include "tbe/remap.h"

namespace tbe::test {

Model ModelOf(std::vector<Table> tables) { return Must(Model::FromTables(std::move(tables))); }

Ints Range(int64_t first, int64_t count) {
  Ints ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

bool Eventually(absl::FunctionRef<bool()> condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return true;
}

void RefreshTest::SetUp() {
  InEmptyDirectory::SetUp();
  if (device() == Device::kGpu) RequireGpu();
  if (IsSkipped() || HasFailure()) return;
  DeviceOptions of_buffers;
  of_buffers.threads = options.threads = 1;
  options.cpu_allocator = host_memory = std::make_shared<WatchedAllocator>(Device::kCpu);
  if (device() == Device::kGpu) {
    options.gpu_allocator = gpu_memory = std::make_shared<WatchedAllocator>(Device::kGpu);
    of_buffers.gpu_allocator = std::make_shared<WatchedAllocator>(Device::kGpu);
  }
  options.log = [this](absl::string_view line) {
    const std::lock_guard lock(log_mutex_);
    absl::StrAppend(&log_, line, "\n");
  };
  buffers = Must(CreateAt(device() == Device::kGpu ? Site::kGpu : Site::kCpu,
                          ModelOf({SmallTable()}), of_buffers));
  stream = OwnStream(device());
}

void RefreshTest::TearDown() {
  context.reset();
  engine.reset();
  if (host_memory != nullptr) {
    EXPECT_EQ(LiveBytes(), 0) << "memory is left over";
  }
  InEmptyDirectory::TearDown();
}

Table RefreshTest::NewTable(std::string name, int64_t rows, RowFormat format, int dim, int stride) {
  return QuantizedTable(std::move(name), rows, dim, {format, {}, stride, 1, host_memory}, random);
}

Table RefreshTest::NewKeyedTable(std::string name, const Ints& keys) {
  const auto rows = static_cast<int64_t>(keys.size());
  return Must(WithKeys(NewTable(std::move(name), rows, RowFormat::kInt8, 8), keys));
}

Model RefreshTest::NewModel(int64_t rows) {
  return ModelOf({NewTable("a", rows), NewTable("b", rows, RowFormat::kFp16, 5),
                  NewKeyedTable("k", Range(1000, rows))});
}

void RefreshTest::Serve(const Model& model, const Model& contents) {
  shadow = {};
  shadow.Swap(contents);
  engine = Must(CreateAt(GetParam(), model, options));
  context = Must(engine->NewContext(kStrict));
  version = 1;
}

void RefreshTest::Swap(const Model& model, const Model& contents) {
  shadow.Swap(contents);
  EXPECT_EQ(Must(engine->Swap(model)), ++version);
}

void RefreshTest::Update(const Changes& changes) {
  EXPECT_EQ(Must(engine->Update(changes.batch)), ++version);
  shadow.Update(changes.batch);
}

Batch RefreshTest::EveryId(const Plan& plan) const {
  Ints ids;
  Ints lengths;
  for (const PlannedFeature& feature : plan.features()) {
    const Ints of_table = shadow.IdsOf(plan.model().tables()[feature.table].name);
    ids.insert(ids.end(), of_table.begin(), of_table.end());
    lengths.push_back(static_cast<int64_t>(of_table.size()));
  }
  return {plan.feature_count(), std::move(ids), lengths};
}

void RefreshTest::ExpectServed(Context& through, const std::vector<Feature>& features) {
  SCOPED_TRACE(absl::StrCat("version ", version));
  const Plan plan = Must(Plan::Create(shadow.model(), features));
  const Batch batch = EveryId(plan);
  for (const Lookup lookup : kLookups) {
    const StagedCall staged({plan, batch, {lookup}}, *buffers);
    ASSERT_OK(staged.Start(through, stream.get()));
    EXPECT_EQ(through.version(), version);
    ASSERT_OK(through.Wait(stream.get()));
    staged.ExpectAsReference();
  }
}

void RefreshTest::ExpectRefused(const absl::StatusOr<int64_t>& result, absl::StatusCode code,
                                absl::string_view words) {
  SCOPED_TRACE(words);
  EXPECT_TRUE(IsError(result.status(), code, words));
  EXPECT_EQ(engine->version(), version);
  ExpectServed();
}

const uint8_t* RefreshTest::AddressOf(const std::string& table) const {
  const Model model = engine->model();
  return model.tables()[model.Find(table).value()].layout.data;
}

bool RefreshTest::IsAllocated(const void* rows) const {
  return (GetParam() == Site::kGpu ? gpu_memory : host_memory)->Holds(rows);
}

int64_t RefreshTest::LiveBytes() const {
  return host_memory->live_bytes() + (gpu_memory == nullptr ? 0 : gpu_memory->live_bytes());
}

TableStats RefreshTest::StatsOf(const std::string& table) const {
  for (const TableStats& stats : Stats().tables) {
    if (stats.name == table) return stats;
  }
  ADD_FAILURE() << "no statistics of table " << table;
  return {};
}

bool RefreshTest::HasLogged(absl::string_view words) {
  const std::lock_guard lock(log_mutex_);
  return absl::StrContains(log_, words);
}

}  // namespace tbe::test
