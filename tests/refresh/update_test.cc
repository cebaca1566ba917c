// Engine::Update of rows that are there. Keys have a file of their own.
#include <algorithm>
#include <cmath>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/remap.h"
#include "tests/refresh/fixture.h"
#include "tests/support/memory_source.h"

namespace tbe::test {
namespace {

using Code = absl::StatusCode;

using Updates = RefreshTest;
TBE_AT_EVERY_SITE(Updates);

TEST_P(Updates, ChangeRowsOfEveryFormatInPlace) {
  for (const RowFormat format : kRowFormats) {
    for (const int dim : {1, 7, 64, 1001}) {
      const int stride = RowBytes(format, dim) + random.Pick({0, 0, 1, 16});
      SCOPED_TRACE(testing::Message() << TraitsOf(format).name << ", " << dim << ", " << stride);
      Serve(ModelOf({NewTable("a", 37, format, dim, stride)}));
      ExpectServed();
      const uint8_t* rows = AddressOf("a");
      Update(NewChanges().Floats("a", {36, 0, 17}).Packed("a", {1, 35}));
      ExpectServed();
      EXPECT_EQ(AddressOf("a"), rows);
    }
  }
}

TEST_P(Updates, TakeFloatsOfAnyTypeAndStrideWithEitherMethod) {
  Serve(ModelOf({NewTable("a", 9)}));
  const std::vector<int32_t> ids = {8, 2, 4};
  for (const auto& [type, format] : {std::pair(FloatType::kF32, RowFormat::kFp32),
                                     {FloatType::kF16, RowFormat::kFp16},
                                     {FloatType::kBf16, RowFormat::kBf16}}) {
    for (const QuantizeMethod method : {QuantizeMethod::kMinMax, QuantizeMethod::kSearch}) {
      const Table wider = NewTable("", 3, format, 19);
      Changes changes = NewChanges();
      changes.batch = {RowChange::Floats("a", ids, {wider.layout.data, 3, 16, type, 19}, method)};
      Update(changes);
      ExpectServed();
    }
  }
}

TEST_P(Updates, OfOneRowLetTheLastWin) {
  Serve(NewModel(10));
  Update(NewChanges().Floats("a", {3, 3, 4, 3}).Packed("b", {1}).Packed("a", {4, 5, 5}));
  ExpectServed();

  // So many that a GPU would write them from different blocks.
  Ints ids(20000);
  for (int64_t& id : ids) id = random.Below(10);
  Update(NewChanges().Packed("a", ids).Floats("b", ids).Floats("a", {9}));
  ExpectServed();
}

TEST_P(Updates, MayCoverEveryRowOfSeveralTablesAndKeepNoSecondCopy) {
  Serve(NewModel(30000));
  const uint8_t* rows = AddressOf("a");
  Update(NewChanges().Put("k", Range(1000, 30000)).Put("a", Range(0, 30000)).Put("b", {29999}));
  ExpectServed();
  EXPECT_EQ(AddressOf("a"), rows);
  const int64_t bytes = LiveBytes();
  for (int round = 0; round < 20; ++round) Update(NewChanges().Put("a", {round}));
  EXPECT_LE(LiveBytes(), bytes);
}

// A GPU takes this batch in three rounds, and the second of them spans both tables.
TEST_P(Updates, MayBeLargerThanThePinnedMemoryThatCarriesThem) {
  Serve(ModelOf(
      {NewTable("a", 600, RowFormat::kFp32, 8191), NewTable("b", 500, RowFormat::kFp32, 8191)}));
  Update(NewChanges().Packed("a", Range(0, 600)).Packed("b", Range(0, 500)));
  ExpectServed();
}

TEST_P(Updates, LeaveReferencesIntoTheEnginesModelValidUntilTheNext) {
  Serve(NewModel(10));
  Update(NewChanges().Put("a", {1}));
  const Table* first = engine->model().tables().data();
  const Model held = engine->model();
  EXPECT_EQ(held.tables().data(), first);
  EXPECT_EQ(engine->model().tables().data(), first);
}

TEST_P(Updates, MayBringRowsThatHaveDecayedButNoneThatTheFormatAloneLoses) {
  Serve(ModelOf({NewTable("a", 64, RowFormat::kFp8, 2)}));
  const Ints ids = Range(0, 64);
  const auto update_with = [&](float value) {
    const std::vector<float> floats(ids.size() * 2, value);
    return engine->Update({RowChange::Floats("a", ids, {floats.data(), 64, 2})}).status();
  };
  EXPECT_TRUE(IsInvalid(update_with(7e-4F), "too small for fp8"));
  EXPECT_OK(update_with(1e-9F));
}

TEST_P(Updates, OfNothingChangeNothingButTheVersion) {
  Serve(NewModel(10));
  Update(NewChanges());
  Update(NewChanges().Floats("a", {}).Packed("b", {}).Erase("k", {}));
  ExpectServed();
}

TEST_P(Updates, GoThroughAnArrayRemap) {
  const Ints rows = {2, -1, 0, 2, 1};
  Serve(ModelOf({Must(WithArrayRemap(NewTable("a", 3), rows))}));
  Update(NewChanges().Put("a", {4, 0}));
  ExpectServed();
  Update(NewChanges().Put("a", {3, 0}));  // one row
  ExpectServed();
  ExpectRefused(engine->Update(NewChanges().Put("a", {2, 1}).batch), Code::kInvalidArgument,
                "id 1");
  ExpectRefused(engine->Update(NewChanges().Put("a", {2, 5}).batch), Code::kOutOfRange, "id 5");
}

class BadUpdates : public RefreshTest {
 protected:
  // Changes that are fine, and that a refusal must not leave behind.
  Changes& Begin() {
    return changes_.emplace(shadow.model(), random)
        .Put("a", {0, 9})
        .Erase("k", {1001})
        .Put("k", {1002, 77});
  }

  void ExpectRefused(Code code, absl::string_view words) {
    RefreshTest::ExpectRefused(engine->Update(changes_->batch), code, words);
    EXPECT_EQ(StatsOf("k").keys, 10);
    EXPECT_EQ(Stats().updates, 0);
  }

  void TearDown() override {
    if (engine != nullptr && !HasFailure()) {
      Update(Begin());
      ExpectServed();
    }
    RefreshTest::TearDown();
  }

 private:
  std::optional<Changes> changes_;
};

TBE_AT_EVERY_SITE(BadUpdates);

TEST_P(BadUpdates, IdsOutsideTheTable) {
  Serve(NewModel(10));
  for (const int64_t id : {int64_t{10}, kPrunedId, int64_t{-2}, int64_t{1} << 32, INT64_MIN}) {
    Begin().Put("b", {1, id});
    ExpectRefused(Code::kOutOfRange, absl::StrCat("id ", id));
  }
  Begin().Put("k", {kPrunedId});
  ExpectRefused(Code::kOutOfRange, "id -1");
}

TEST_P(BadUpdates, ChangesThatDoNotFitTheirTable) {
  Serve(NewModel(10));
  const auto floats = [&]() -> RowChange& { return Begin().Floats("b", {1, 2}).batch.back(); };
  const auto packed = [&]() -> RowChange& { return Begin().Packed("b", {1, 2}).batch.back(); };
  const auto expect_invalid = [&] { ExpectRefused(Code::kInvalidArgument, R"("b")"); };
  floats().table = "z\n";
  ExpectRefused(Code::kInvalidArgument, R"("z\n")");
  floats().floats.dim = 4;
  expect_invalid();
  floats().floats.rows = 1;
  expect_invalid();
  floats().floats.data = nullptr;
  expect_invalid();
  floats().floats.row_stride = 2;
  expect_invalid();
  floats().ids.data = nullptr;
  expect_invalid();
  floats().ids.size = -1;
  expect_invalid();
  floats().kind = static_cast<RowChange::Kind>(9);
  expect_invalid();
  packed().packed.dim = 4;
  expect_invalid();
  packed().packed.format = RowFormat::kBf16;
  expect_invalid();
  packed().packed.rows = 1;
  expect_invalid();
  packed().packed.data = nullptr;
  expect_invalid();
  Begin().Erase("b", {1});
  expect_invalid();
}

using BadGpuUpdates = BadUpdates;
TBE_ON_THE_GPU(BadGpuUpdates);

TEST_P(BadGpuUpdates, BuffersInGpuMemory) {
  Serve(NewModel(10));
  const Buffer on_gpu = Must(buffers->Allocate(256));
  Begin().Floats("b", {1}).batch.back().ids.data = on_gpu.data();
  ExpectRefused(Code::kInvalidArgument, "GPU memory");
  Begin().Floats("b", {1}).batch.back().floats.data = on_gpu.data();
  ExpectRefused(Code::kInvalidArgument, "GPU memory");
  Begin().Packed("b", {1}).batch.back().packed.data = on_gpu.data();
  ExpectRefused(Code::kInvalidArgument, "GPU memory");
}

TEST_P(BadUpdates, RowsThatAreNotFinite) {
  Serve(NewModel(10));
  for (const float value : {NAN, INFINITY, -1e30F}) {
    Begin().Floats("a", {1, 2, 3}).floats().back() = value;
    ExpectRefused(Code::kInvalidArgument, R"("a")");
  }
  const Table infinite = ExactTable("", RowFormat::kFp16, {{{1, 2, 3, 4, INFINITY}}});
  Begin().Packed("b", {1}).batch.back().packed.data = infinite.layout.data;
  ExpectRefused(Code::kInvalidArgument, R"("b")");
  const Table no_scale = ExactTable("", RowFormat::kInt4, {{std::vector<float>(16), NAN}});
  Begin().Packed("a", {1}).batch.back().packed.data = no_scale.layout.data;
  ExpectRefused(Code::kInvalidArgument, R"("a")");
}

TEST_P(BadUpdates, RowsThatEndInTheirScaleAndBias) {
  Serve(NewModel(10));
  std::vector<uint8_t> rows;
  for (int i = 0; i < 8; ++i) {
    // These are 16 codes from 0 to 15, then the fp16 scale 1/8 and the fp16 bias -1.
    rows.insert(rows.end(), {0x10, 0xB2, 0x54, 0x36, 0x98, 0x7A, 0xDC, 0xFE, 0, 0x30, 0, 0xBC});
  }
  Begin().Packed("a", Range(0, 8)).batch.back().packed.data = rows.data();
  ExpectRefused(Code::kInvalidArgument, "scale and bias in another place");
}

// An engine may write the copies that it has made, so on a GPU the same tables can be updated.
class ReadOnlyTables : public RefreshTest {
 protected:
  void ExpectReadOnlyUnlessCopied(const Model& model) {
    Serve(model);
    const Shadow before = shadow;
    if (GetParam() == Site::kGpu) {
      Update(NewChanges().Put("a", {1}));
      ExpectServed();
    } else {
      ExpectRefused(engine->Update(NewChanges().Put("a", {1}).batch), Code::kFailedPrecondition,
                    R"("a")");
    }
    EXPECT_TRUE(before.Matches(model));
  }
};

TBE_AT_EVERY_SITE(ReadOnlyTables);

TEST_P(ReadOnlyTables, Borrowed) {
  const Table owned = NewTable("a", 5);
  ExpectReadOnlyUnlessCopied(ModelOf({{"a", owned.layout}}));
  ExpectReadOnlyUnlessCopied(ModelOf({{"a", owned.layout, owned.owner}}));
}

TEST_P(ReadOnlyTables, BorrowedOnTheEnginesDevice) {
  Table table = NewTable("a", 5);
  const Model contents = ModelOf({table});
  const GuardedBuffer rows(*buffers, table.layout.data, table.layout.bytes());
  table.layout.data = rows.data();
  Serve(ModelOf({{"a", table.layout, nullptr, buffers->gpu()}}), contents);
  if (GetParam() == Site::kBehindGpu) {
    Update(NewChanges().Put("a", {1}));  // the engine has copied it to the host
    ExpectServed();
  } else {
    ExpectRefused(engine->Update(NewChanges().Put("a", {1}).batch), Code::kFailedPrecondition,
                  R"("a")");
  }
}

TEST_P(ReadOnlyTables, Mapped) {
  ASSERT_OK(NewModel(5).Save("m"));
  const std::string file = ReadFile("m");
  LoadOptions mapped;
  mapped.map = true;
  ExpectReadOnlyUnlessCopied(Must(Model::Load("m", mapped)));
  EXPECT_TRUE(ReadFile("m") == file);
  Serve(Must(Model::Load("m")));
  Update(NewChanges().Put("a", {1}).Erase("k", {1000}).Put("k", {3}));
  ExpectServed();
}

TEST_P(ReadOnlyTables, Remote) {
  const Model contents = NewModel(5);
  Serve(Remote(contents, 3), contents);
  ExpectRefused(engine->Update(NewChanges().Put("b", {1}).Put("a", {1}).batch),
                Code::kFailedPrecondition, R"("a")");
  Update(NewChanges().Put("b", {1}));
  ExpectServed();
}

TEST_P(ReadOnlyTables, ServedByAnotherEngineUntilThatLetsGo) {
  Serve(NewModel(5));
  for (const bool by_swap : {false, true}) {
    auto other = Must(CreateAt(GetParam(), engine->model(), options));
    ExpectRefused(engine->Update(NewChanges().Put("a", {1}).batch), Code::kFailedPrecondition,
                  R"("a")");
    if (by_swap) {
      Must(other->Swap(NewModel(5)));
    } else {
      other.reset();
    }
    Update(NewChanges().Put("a", {1}));
    ExpectServed();
  }
}

}  // namespace
}  // namespace tbe::test
