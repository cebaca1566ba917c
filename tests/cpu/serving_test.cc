// What a server relies on in the CPU engine, beyond the bits: how it uses memory and threads.
#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <memory>
#include <numeric>
#include <string>
#include <thread>
#include <vector>

#include "gtest/gtest.h"
#include "tbe/cpu/engine.h"
#include "tbe/internal/lookup/reference.h"
#include "tbe/internal/lookup/summation.h"
#include "tests/support/batch.h"
#include "tests/support/operator_new.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

using Bytes = std::vector<uint8_t>;

Request RequestOf(const Batch& batch) {
  return {batch.ids, batch.offsets, {}, batch.weights.empty() ? nullptr : batch.weights.data()};
}

Output OutputIn(Bytes& bytes, FloatType type = FloatType::kF32) {
  return {bytes.data(), static_cast<int64_t>(bytes.size()) / SizeOf(type), type};
}

void ExpectPooledAsReference(Context& context, const Plan& plan, const Batch& batch) {
  Bytes actual(batch.samples * plan.width() * sizeof(float));
  Bytes expected = actual;
  ASSERT_OK(context.Pooled(RequestOf(batch), OutputIn(actual)));
  ASSERT_OK(reference::Pooled(plan, RequestOf(batch), OutputIn(expected)));
  EXPECT_TRUE(actual == expected);
}

// Bytes that end where a page that cannot be touched begins.
class BeforeGuardPage {
 public:
  explicit BeforeGuardPage(int64_t bytes)
      : page_(sysconf(_SC_PAGESIZE)), size_((bytes / page_ + 2) * page_) {
    void* mapping =
        mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT_NE(mapping, MAP_FAILED);
    mapping_ = static_cast<uint8_t*>(mapping);
    EXPECT_EQ(mprotect(mapping_ + size_ - page_, page_, PROT_NONE), 0);
    data_ = mapping_ + size_ - page_ - bytes;
  }
  BeforeGuardPage(const BeforeGuardPage&) = delete;
  BeforeGuardPage& operator=(const BeforeGuardPage&) = delete;
  ~BeforeGuardPage() { munmap(mapping_, size_); }

  uint8_t* data() const { return data_; }

 private:
  int64_t page_;
  int64_t size_;
  uint8_t* mapping_;
  uint8_t* data_;
};

// Looks up every row of `table` in each way. The outputs end at guard pages too.
void ExpectEveryRowServed(const TableLayout& table, const Engine& engine, Context& context) {
  Ints ids(table.rows);
  std::iota(ids.begin(), ids.end(), 0);
  const Batch batch(1, ids, Ints(table.rows, 1));
  const Request request = RequestOf(batch);
  const Plan plan = Must(Plan::Create(engine.model()));
  ExpectPooledAsReference(context, plan, batch);

  const int64_t elements = table.rows * table.dim;
  Bytes expected(elements * 2);
  const auto size = static_cast<int64_t>(expected.size());
  ASSERT_OK(reference::Sequence(plan, request, OutputIn(expected, FloatType::kF16)));
  const BeforeGuardPage sequence(size);
  ASSERT_OK(context.Sequence(request, {sequence.data(), elements, FloatType::kF16}));
  EXPECT_EQ(std::memcmp(sequence.data(), expected.data(), size), 0);

  const BeforeGuardPage packed(table.bytes());
  const BeforeGuardPage expanded(size);
  ASSERT_OK(context.GatherPacked(request, {packed.data(), table.bytes()}));
  ASSERT_OK(context.Dequantize({packed.data(), table.rows, table.dim, table.format},
                               {expanded.data(), elements, FloatType::kF16}));
  EXPECT_EQ(std::memcmp(expanded.data(), expected.data(), size), 0);
}

TEST(BorrowedTable, IsNotReadPastItsEndAndMayChangeBetweenLookups) {
  Random random(1);
  CpuOptions options;
  options.threads = 1;
  for (const RowFormat format : kRowFormats) {
    for (const int dim : {1, 2, 3, 7, 8, 9, 15, 16, 17, 31, 33, 64, 100, 129, 145}) {
      const TableSpec spec = {format, dim, random.Pick({1, 3, 70})};
      TableLayout table = RandomTable("", spec, random).layout;
      const BeforeGuardPage rows(table.bytes());
      table.data = rows.data();
      const Model model = Must(Model::FromTables({{"borrowed", table}}));
      for (const std::string& target : CpuEngine::Targets()) {
        SCOPED_TRACE(testing::Message() << target << " " << TraitsOf(format).name << " " << dim);
        options.target = target;
        const auto engine = Must(CpuEngine::Create(model, options));
        const auto context = Must(engine->NewContext({1000, 1000}));
        for (int version = 0; version < 2; ++version) {
          std::memcpy(rows.data(), RandomTable("", spec, random).layout.data, table.bytes());
          ExpectEveryRowServed(table, *engine, *context);
        }
      }
    }
  }
}

Ints Repeated(const Ints& values, int64_t copies) {
  Ints all;
  for (int64_t copy = 0; copy < copies; ++copy) all.insert(all.end(), values.begin(), values.end());
  return all;
}

void ExpectCopies(const uint8_t* actual, const Bytes& expected, int64_t copies) {
  for (int64_t copy = 0; copy < copies; ++copy, actual += expected.size()) {
    ASSERT_EQ(std::memcmp(actual, expected.data(), expected.size()), 0) << "copy " << copy;
  }
}

// One for each target but the scalar one, which has no special cases.
std::vector<std::unique_ptr<Context>> VectorContexts(const Model& model,
                                                     const std::vector<Feature>& features = {}) {
  std::vector<std::unique_ptr<Context>> contexts;
  CpuOptions options = {{features}};
  options.threads = 2;
  for (const std::string& target : CpuEngine::Targets()) {
    if (target == "scalar") continue;
    options.target = target;
    contexts.push_back(
        Must(Must(CpuEngine::Create(model, options))->NewContext({1 << 20, 1 << 16})));
  }
  return contexts;
}

// Outputs this large bypass the cache, by other instructions.
TEST(LargeOutput, OfASequenceHasTheBitsOfSmallOnes) {
  constexpr int64_t kIds = 1 << 10;
  constexpr int64_t kCopies = 65;
  constexpr int kDim = 128;
  Random random(2);
  const Model model = RandomModel({{RowFormat::kInt4, kDim}}, random);
  const Plan plan = Must(Plan::Create(model));
  const Batch part = RandomBatch(plan, {kIds}, random);
  const Batch whole(1, Repeated(part.ids, kCopies), {kIds * kCopies});
  const Buffer out = Must(Buffer::Allocate(kIds * kCopies * kDim * 4 + 64));

  for (const FloatType type : kFloatTypes) {
    Bytes expected(kIds * kDim * SizeOf(type));
    ASSERT_OK(reference::Sequence(plan, RequestOf(part), OutputIn(expected, type)));
    for (const auto& context : VectorContexts(model)) {
      for (const int shift : {0, 4, 16}) {
        std::memset(out.data(), 0xA5, out.size());
        ASSERT_OK(
            context->Sequence(RequestOf(whole), {out.data() + shift, kIds * kCopies * kDim, type}));
        ExpectCopies(out.data() + shift, expected, kCopies);
      }
    }
  }
}

TEST(LargeOutput, OfPooledBagsHasTheBitsOfSmallOnes) {
  constexpr int64_t kBags = 1 << 9;
  constexpr int64_t kCopies = 64;
  constexpr int kDim = 352;  // its tiles overlap
  Random random(6);
  const Model model =
      RandomModel({{RowFormat::kInt8, kDim, 4001, Placement::kTight, Values::kNonFinite}}, random);
  const Plan plan = Must(Plan::Create(model));
  const Batch part = RandomBatch(plan, RandomLengths(kBags, 3, random), random);
  const Batch whole(1, Repeated(part.ids, kCopies), Repeated(part.lengths, kCopies));
  constexpr int64_t kStride = 384;  // whole cache lines in each type
  const Buffer out = Must(Buffer::Allocate(kBags * kCopies * kStride * 4));

  for (const FloatType type : kFloatTypes) {
    Bytes expected(kBags * kStride * SizeOf(type));
    ASSERT_OK(reference::Pooled(plan, RequestOf(part),
                                {expected.data(), kBags * kStride, type, kStride}));
    for (const auto& context : VectorContexts(model)) {
      std::memset(out.data(), 0, out.size());
      ASSERT_OK(context->Pooled(RequestOf(whole),
                                {out.data(), kBags * kCopies * kStride, type, kStride}));
      ExpectCopies(out.data(), expected, kCopies);
    }
  }
}

// The threads copy rows that have just bypassed the cache to the other samples that take them.
TEST(LargeOutput, OfSharedBagsHasTheBitsOfSmallOnes) {
  constexpr int64_t kSamples = 64;
  constexpr int64_t kCopies = 130;
  Random random(9);
  const Model model = RandomModel({{RowFormat::kInt4, 128}}, random);
  const std::vector<Feature> features = {{"t0000"}, {"t0000", Pooling::kPadded, 3}};
  const Plan plan = Must(Plan::Create(model, features));
  const Batch part =
      Indexed(RandomBatch(plan, RandomLengths(80, 4, random), random), kSamples, random);
  Request request = RequestOf(part);
  request.inverse_indices = *part.inverse_indices;
  Bytes expected(kSamples * plan.width() * sizeof(float));
  ASSERT_OK(reference::Pooled(plan, request, OutputIn(expected)));

  Ints inverse_indices;
  for (auto first = part.inverse_indices->begin(); first != part.inverse_indices->end();
       first += kSamples) {
    const Ints own = Repeated({first, first + kSamples}, kCopies);
    inverse_indices.insert(inverse_indices.end(), own.begin(), own.end());
  }
  request.inverse_indices = inverse_indices;
  const Buffer out = Must(Buffer::Allocate(kCopies * static_cast<int64_t>(expected.size())));
  for (const auto& context : VectorContexts(model, features)) {
    std::memset(out.data(), 0xA5, out.size());
    ASSERT_OK(context->Pooled(request, {out.data(), out.size() / 4, FloatType::kF32}));
    ExpectCopies(out.data(), expected, kCopies);
  }
}

// They have a loop of their own, which a feature enters only if it has many.
TEST(BagsOfOneId, HaveTheBitsOfTheReference) {
  Random random(7);
  for (const RowFormat format : kRowFormats) {
    for (const Values values : kAllValues) {
      const int dim = random.Pick({5, 16, 40, 128, 150});
      const Model model = RandomModel({{format, dim, 61, Placement::kTight, values}}, random);
      const Plan plan = Must(Plan::Create(model));
      Ints lengths(kSegmentLength + 100, 1);
      const Batch ones = RandomBatch(plan, lengths, random);
      lengths[40] = 0;
      lengths[41] = 2;
      const Batch one_on_average = RandomBatch(plan, lengths, random);
      for (const auto& context : VectorContexts(model)) {
        ExpectPooledAsReference(*context, plan, ones);
        ExpectPooledAsReference(*context, plan, one_on_average);
      }
    }
  }
}

TEST(Lookups, AllocateNothing) {
  Random random(3);
  const Model model = RandomModel(
      {{RowFormat::kInt4, 128},
       {RowFormat::kFp16, 13, 61, Placement::kOdd, Values::kOrdinary, Remap::Kind::kHash},
       {RowFormat::kInt8, 300, 61, Placement::kTight, Values::kOrdinary, Remap::Kind::kArray}},
      random);
  for (const int threads : {1, 4}) {
    CpuOptions options;
    options.threads = threads;
    const int64_t before_engine = AllocationCount();
    const auto engine = Must(CpuEngine::Create(model, options));
    const auto context = Must(engine->NewContext({1 << 20, 1 << 20, BadIds::kSkip}));
    ASSERT_GT(AllocationCount(), before_engine) << "the count does not work";

    Ints lengths = RandomLengths(3 * 200, 20, random);
    for (size_t bag = 0; bag < lengths.size(); bag += 70) lengths[bag] = 3 * kSegmentLength + 1;
    Batch batch = Weighted(RandomBatch(Must(Plan::Create(model)), lengths, random), random);
    batch.ids[5] = -7;
    const Request by_lengths = {batch.ids, {}, batch.lengths};
    Bytes out(batch.ids.size() * 300 * sizeof(float));
    const TableLayout& table = model.tables()[0].layout;

    const int64_t before = AllocationCount();
    const bool all_ok =
        context->Pooled(RequestOf(batch), OutputIn(out)).ok() &&
        context->Sequence(by_lengths, OutputIn(out)).ok() &&
        context->GatherPacked(by_lengths, {out.data(), OutputIn(out).size}).ok() &&
        context->Dequantize({table.data, table.rows, table.dim, table.format}, OutputIn(out)).ok();
    EXPECT_EQ(AllocationCount(), before);
    EXPECT_TRUE(all_ok);
  }
}

TEST(Lookups, AllocateNothingWithOptionsAndBatchSizes) {
  Random random(8);
  const Model model = RandomModel({{RowFormat::kInt4, 128}, {RowFormat::kFp32, 1, 600}}, random);
  CpuOptions options = {{{{"t0000", Pooling::kMean, 600, 3, true, "t0001"},
                          {"t0000", Pooling::kMax},
                          {"t0000", Pooling::kPadded, 5}}}};
  const Plan plan = Must(Plan::Create(model, options.features));
  const Batch batch =
      Indexed(RandomSizedBatch(plan, {{5000}, {2, 20000}, RandomLengths(300, 9, random)}, random),
              400, random);
  Request indexed = RequestOf(batch);
  indexed.batch_sizes = batch.batch_sizes;
  Request compact = indexed;
  compact.expand = false;
  indexed.inverse_indices = *batch.inverse_indices;
  Bytes out(batch.samples * plan.width() * sizeof(float));
  for (const int threads : {1, 4}) {
    options.threads = threads;
    const auto context =
        Must(Must(CpuEngine::Create(model, options))->NewContext({1 << 16, 1 << 10}));
    const int64_t before = AllocationCount();
    const bool all_ok = context->Pooled(indexed, OutputIn(out)).ok() &&
                        context->Pooled(compact, OutputIn(out, FloatType::kF8)).ok();
    EXPECT_EQ(AllocationCount(), before);
    EXPECT_TRUE(all_ok);
  }
}

// A server's own: a new thread for each worker, or none when it is busy.
class OwnExecutor : public Executor {
 public:
  int concurrency() const override { return 4; }

  void Run(int workers, absl::FunctionRef<void(int)> work) override {
    requests.push_back(workers);
    std::vector<std::thread> threads;
    for (int worker = 1; worker < workers && !busy; ++worker) threads.emplace_back(work, worker);
    work(0);
    for (std::thread& thread : threads) thread.join();
  }

  bool busy = false;
  std::vector<int> requests;  // how many workers each asked for
};

class WithOwnExecutor : public testing::Test {
 protected:
  WithOwnExecutor() {
    CpuOptions options;
    options.executor = executor_;
    engine_ = Must(CpuEngine::Create(RandomModel({{RowFormat::kInt4, 24}}, random_), options));
    context_ = Must(engine_->NewContext());
  }

  void Pool(const Ints& lengths) {
    const Plan plan = Must(Plan::Create(engine_->model()));
    ExpectPooledAsReference(*context_, plan,
                            Weighted(RandomBatch(plan, lengths, random_), random_));
  }

  Random random_{4};
  std::shared_ptr<OwnExecutor> executor_ = std::make_shared<OwnExecutor>();
  std::unique_ptr<CpuEngine> engine_;
  std::unique_ptr<Context> context_;
};

TEST_F(WithOwnExecutor, ASmallRequestStaysOnTheCallingThread) {
  Pool(Ints(16, 20));
  EXPECT_TRUE(executor_->requests.empty());
}

TEST_F(WithOwnExecutor, ALargeRequestIsShared) {
  Pool(Ints(2000, 20));
  EXPECT_EQ(executor_->requests, std::vector<int>{4});
  EXPECT_TRUE(absl::StrContains(engine_->description(), "4 threads"));
}

TEST_F(WithOwnExecutor, OneLongBagIsShared) {
  Pool({40'000});
  EXPECT_EQ(executor_->requests, std::vector<int>{4});
}

TEST_F(WithOwnExecutor, TheCallerDoesAllWhenNoOtherWorkerComes) {
  executor_->busy = true;
  Pool({5, 20'000, 0, 700, 20'000});
  EXPECT_EQ(executor_->requests.size(), 1);
}

TEST(Contexts, ShareOneEngineAndItsPool) {
  Random random(5);
  CpuOptions options;
  options.threads = 3;
  const auto engine =
      Must(CpuEngine::Create(RandomModel({{RowFormat::kInt8, 5}}, random), options));
  std::vector<std::thread> callers;
  callers.reserve(4);
  for (int seed = 0; seed < 4; ++seed) {
    callers.emplace_back([&engine, seed] {
      Random own(seed);
      const auto context = Must(engine->NewContext());
      for (int call = 0; call < 3; ++call) {
        Ints lengths = RandomLengths(500, 40, own);
        lengths[seed] = 10'000;
        const Plan plan = Must(Plan::Create(engine->model()));
        ExpectPooledAsReference(*context, plan, RandomBatch(plan, lengths, own));
      }
    });
  }
  for (std::thread& caller : callers) caller.join();
}

TEST(Create, RefusesWhatTheCpuCannotServe) {
  Table table = SmallTable();
  CpuOptions options;
  options.target = "MMX";
  EXPECT_TRUE(IsInvalid(CpuEngine::Create(Must(Model::FromTables({table})), options).status(),
                        "no target \"MMX\""));
  table.gpu = 1;
  EXPECT_TRUE(IsInvalid(CpuEngine::Create(Must(Model::FromTables({table}))).status(), "GPU 1"));
}

}  // namespace
}  // namespace tbe::test
