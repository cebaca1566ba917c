// Tables and outputs past 4 GiB, where 32-bit offsets would wrap. Few of their pages are touched.
#include <sys/mman.h>

#include <algorithm>
#include <vector>

#include "tbe/device/select.h"
#include "tbe/internal/rows/write_lock.h"
#include "tests/support/backend.h"
#include "tests/support/call.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

constexpr int64_t kGiB = int64_t{1} << 30;

// Address space in small pages, which cost nothing until they are written.
class SparseAllocator : public Allocator {
 public:
  void* Allocate(int64_t bytes) override {
    void* data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED) return nullptr;
    madvise(data, bytes, MADV_NOHUGEPAGE);
    return data;
  }
  void Free(void* data, int64_t bytes) override { munmap(data, bytes); }
};

class Huge : public DeviceTest {
 protected:
  const Engine& memory() const { return MemoryOf(GetParam()); }

  Buffer Allocate(int64_t bytes) const {
    if (GetParam() == Device::kGpu) return Must(memory().Allocate(bytes));
    return Must(Buffer::Allocate(bytes, std::make_shared<SparseAllocator>()));
  }

  std::vector<std::unique_ptr<Engine>> EnginesFor(const Model& model) const {
    std::vector<std::unique_ptr<Engine>> engines;
    if (GetParam() == Device::kGpu) {
      engines.push_back(Must(CudaEngine::Create(model)));
      return engines;
    }
    for (const std::string& target : CpuEngine::Targets()) {
      engines.push_back(Must(CpuEngine::Create(model, {{}, 3, nullptr, target})));
    }
    return engines;
  }

  Bytes Read(const uint8_t* from, size_t bytes) const {
    Bytes contents(bytes);
    Must(memory().Copy(contents.data(), from, static_cast<int64_t>(bytes)));
    return contents;
  }
};

INSTANTIATE_TEST_SUITE_P(, Huge, testing::Values(Device::kCpu, Device::kGpu),
                         testing::PrintToStringParamName());

// The same rows lie in a table on the host, for the reference, and in one on the device.
TEST_P(Huge, RowsOnBothSidesOfEachPowerOfTwo) {
  constexpr int64_t kBytes = 5 * kGiB;
  const Buffer on_host = Must(Buffer::Allocate(kBytes, std::make_shared<SparseAllocator>()));
  const Buffer on_device = Allocate(kBytes);
  Random random(1);
  // The last has the most rows that a table can have.
  for (const auto& [format, dim] : {std::pair(RowFormat::kInt4, 128),
                                    {RowFormat::kInt8, 3},
                                    {RowFormat::kFp16, 64},
                                    {RowFormat::kFp8, 1}}) {
    const int stride = RowBytes(format, dim);
    const int64_t rows = std::min(kBytes / stride, kMaxRows);
    Ints ids = {0, rows - 1};
    for (const int64_t byte : {2 * kGiB, 4 * kGiB}) {
      for (const int step : {-1, 0, 1}) ids.push_back(std::min(byte / stride + step, rows - 1));
    }
    for (const int64_t id : ids) {
      const Table row = RandomTable("", {format, dim, 1}, random);
      std::copy_n(row.layout.data, stride, on_host.data() + id * stride);
      Must(memory().Copy(on_device.data() + id * stride, row.layout.data, stride));
    }
    while (ids.size() < 700) ids.push_back(ids[random.Below(8)]);
    const Batch batch(1, ids, {1, 1, 6, 92, 600});

    const Model host =
        Must(Model::FromTables({{"a", {on_host.data(), rows, dim, stride, format}}}));
    const Plan plan = Must(Plan::Create(host));
    auto engines = EnginesFor(Must(Model::FromTables(
        {{"a", {on_device.data(), rows, dim, stride, format}, nullptr, memory().gpu()}})));
    if (GetParam() == Device::kGpu && format == RowFormat::kInt4) {
      engines.push_back(Must(CudaEngine::Create(host)));
    }
    if (GetParam() == Device::kGpu) {
      CudaOptions behind;
      behind.placement = {{"a"}, std::nullopt, 1 << 20};
      engines.push_back(Must(CudaEngine::Create(host, behind)));
    }
    for (const auto& engine : engines) {
      SCOPED_TRACE(engine->description());
      const auto context = Must(engine->NewContext());
      for (const Lookup lookup : kLookups) {
        const StagedCall staged({plan, batch, {lookup}}, memory());
        ASSERT_OK(staged.Start(*context));
        ASSERT_OK(context->Wait());
        staged.ExpectAsReference();
      }
    }
  }
}

// Multiplied in 32 bits, the offsets of these rows would be negative, or small.
TEST_P(Huge, AnUpdateChangesTheFirstRowPastEachPowerOfTwoAndNoOther) {
  constexpr int kStride = 68;
  constexpr int64_t kRows = 4 * kGiB / kStride + 10;
  const Buffer rows = Allocate(kRows * kStride);
  const auto engine =
      std::move(EnginesFor(Must(Model::FromTables({{"a",
                                                    {rows.data(), kRows, 128, kStride},
                                                    rows.owner(),
                                                    memory().gpu(),
                                                    {std::make_shared<WriteLock>()}}})))[0]);
  const auto context = Must(engine->NewContext({8, 8}));
  Random random(4);
  for (const int64_t byte : {2 * kGiB, 4 * kGiB}) {
    const Ints id = {byte / kStride + 1};
    const Ints ids = {0, 1, id[0] - 1, id[0], id[0] + 1};
    const Table old = RandomTable("", {RowFormat::kInt4, 128, 5}, random);
    for (int i = 0; i < 5; ++i) {
      Must(memory().Copy(rows.data() + ids[i] * kStride, old.layout.row(i), kStride));
    }
    const Table fresh = RandomTable("", {RowFormat::kInt4, 128, 1}, random);
    Must(engine->Update({RowChange::Packed("a", id, {fresh.layout.data, 1, 128})}));

    Outcome expected;
    expected.output.assign(old.layout.data, old.layout.data + old.layout.bytes());
    std::copy_n(fresh.layout.data, kStride, &expected.output[size_t{3} * kStride]);
    const StagedCall staged({engine->plan(), {1, ids, {5}}, {Lookup::kGatherPacked}}, memory());
    ASSERT_OK(staged.Start(*context));
    ASSERT_OK(context->Wait());
    staged.Expect(expected);
  }
}

TEST_P(Huge, PooledRowsPastElementTwoToThe32) {
  constexpr int kSamples = 5;
  constexpr int64_t kStride = kGiB + 8;
  Random random(2);
  const Model model = RandomModel({{}}, random);
  const Plan plan = Must(Plan::Create(model));
  const Form form = {Lookup::kPooled, FloatType::kF16};
  const StagedCall staged({plan, RandomBatch(plan, {1, 2, 600, 40, 3}, random), form}, memory());
  const Bytes expected = staged.call().ByReference().output;
  const int64_t size = (kSamples - 1) * kStride + 16;
  const Buffer out = Allocate(size * 2);
  for (const auto& engine : EnginesFor(model)) {
    SCOPED_TRACE(engine->description());
    const auto row = [&](int sample) { return out.data() + sample * kStride * 2; };
    for (int i = 0; i < kSamples; ++i) Must(memory().Copy(row(i), Bytes(32, kSentinel).data(), 32));
    const auto context = Must(engine->NewContext());
    ASSERT_OK(context->Pooled(staged.request(), {out.data(), size, form.type, kStride}));
    ASSERT_OK(context->Wait());
    for (int i = 0; i < kSamples; ++i) {
      EXPECT_EQ(Read(row(i), 32), Bytes(expected.begin() + i * 32, expected.begin() + i * 32 + 32));
    }
  }
}

// A dense output is written whole, so on the CPU only the best target is tried.
TEST_P(Huge, DenseOutputsPastFourGiB) {
  constexpr int kDim = 16000;
  constexpr int64_t kRowBytes = kDim * sizeof(float);
  constexpr int64_t kIds = 4 * kGiB / kRowBytes + 50;
  Random random(3);
  const Model model = RandomModel({{RowFormat::kFp32, kDim, 7}}, random);
  const Plan plan = Must(Plan::Create(model));
  const Batch batch = RandomBatch(plan, {kIds - 20, 20}, random, 0);
  const StagedCall staged({plan, batch, {}}, memory());
  const auto context = Must(EnginesFor(model)[0]->NewContext());
  const Buffer out = Must(memory().Allocate(kIds * kRowBytes));
  for (const Lookup lookup : {Lookup::kSequence, Lookup::kGatherPacked}) {
    const Ints positions = {0, 40, kIds / 2, kIds - 51, kIds - 50, kIds - 49, kIds - 1};
    for (const int64_t i : positions) {
      Must(memory().Copy(out.data() + i * kRowBytes, Bytes(kRowBytes).data(), kRowBytes));
    }
    ASSERT_OK(lookup == Lookup::kSequence
                  ? context->Sequence(staged.request(), {out.data(), kIds * kDim, FloatType::kF32})
                  : context->GatherPacked(staged.request(), {out.data(), out.size()}));
    ASSERT_OK(context->Wait());
    for (const int64_t i : positions) {
      const uint8_t* row = model.tables()[0].layout.row(batch.ids[i]);
      EXPECT_TRUE(Read(out.data() + i * kRowBytes, kRowBytes) == Bytes(row, row + kRowBytes))
          << Describe({lookup}) << ": position " << i;
    }
  }
}

}  // namespace
}  // namespace tbe::test
