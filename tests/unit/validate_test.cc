// What is refused, and in which words.
#include "tbe/internal/lookup/validate.h"

#include <string>
#include <utility>
#include <vector>

#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

using Ints = std::vector<int32_t>;

class Validate : public testing::Test {
 protected:
  absl::Status Pooled(const Request& request, const Output& output) const {
    return CheckLookup(plan, {}, Operation::kPooled, request, output).status();
  }

  // The message for the offsets or lengths of a request with three ids.
  std::string Explain(const Ints& values, bool as_lengths = false, bool capacity = false) {
    Request request = {ids};
    (as_lengths ? request.lengths : request.offsets) = values;
    request.indices_are_capacity = capacity;
    return std::string(
        CheckOffsets(plan, Must(CheckSizes(plan, {}, Operation::kPooled, request)), request)
            .message());
  }

  Plan plan = Must(Plan::Create(Must(Model::FromTables({SmallTable("a"), SmallTable("b")}))));
  Ints ids = {0, 1, 2};
  Ints offsets = {0, 1, 1, 2, 3};
  std::vector<float> out = std::vector<float>(20);
};

TEST_F(Validate, GivesTheShape) {
  const RequestShape shape = Must(CheckSizes(plan, {3, 4}, Operation::kPooled, {ids, offsets}));
  EXPECT_EQ(shape.samples, 2);
  EXPECT_EQ(shape.bags, 4);
  EXPECT_EQ(shape.ids, 3);
}

TEST(OutputShapes, FollowFromTheRequest) {
  const Table wide = ExactTable("b", RowFormat::kFp32, {{{1, 2, 3, 4, 5, 6}}});
  const Plan plan = Must(Plan::Create(Must(Model::FromTables({SmallTable("a"), wide}))));
  const auto pair = [](const OutputShape& shape) {
    return Ints{static_cast<int>(shape.rows), static_cast<int>(shape.columns)};
  };
  const int32_t* unread = nullptr;
  EXPECT_EQ(pair(Must(plan.PooledOutputShape({{unread, 7}, {unread, 5}}))), (Ints{2, 10}));
  EXPECT_EQ(pair(Must(plan.SequenceOutputShape({{unread, 7}, {}, {unread, 4}}))), (Ints{7, 6}));
  EXPECT_TRUE(
      IsInvalid(plan.PooledOutputShape({{unread, 7}, {unread, 4}}).status(), "multiple of 2"));
  EXPECT_TRUE(
      IsInvalid(plan.SequenceOutputShape({{unread, -1}, {unread, 5}}).status(), "negative"));

  const Ints offsets = {0, 1, 3, 3, 7};
  const Ints lengths = {1, 2, 0, 4};
  for (const Request& request :
       {Request{{unread, 7}, offsets}, Request{{unread, 9}, {}, lengths, nullptr, true}}) {
    const std::vector<OutputShape> shapes = Must(plan.SequenceShapesByFeature(request));
    ASSERT_EQ(shapes.size(), 2U);
    EXPECT_EQ(pair(shapes[0]), (Ints{3, 4}));
    EXPECT_EQ(pair(shapes[1]), (Ints{4, 6}));
  }
  EXPECT_TRUE(
      IsInvalid(plan.SequenceShapesByFeature({{unread, 6}, offsets}).status(), "offsets[4] is 7"));
  EXPECT_TRUE(IsInvalid(plan.SequenceShapesByFeature({{unread, 7}, {unread, 5}}).status(), "null"));
}

TEST_F(Validate, RefusesImpossibleInputs) {
  IndexSpan span = ids;
  span.size = -1;
  EXPECT_TRUE(IsInvalid(Pooled({span, offsets}, out), "indices has an impossible size"));
  span.size = INT64_MAX;
  EXPECT_TRUE(IsInvalid(Pooled({ids, span}, out), "offsets has an impossible size"));
  span.size = 2;
  span.data = nullptr;
  EXPECT_TRUE(IsInvalid(Pooled({ids, {}, span}, out), "lengths is null"));
  span.data = reinterpret_cast<const char*>(ids.data()) + 2;
  EXPECT_TRUE(IsInvalid(Pooled({span, offsets}, out), "indices is not aligned"));
  EXPECT_TRUE(IsInvalid(Pooled({ids, offsets, offsets}, out), "not both"));
  EXPECT_TRUE(IsInvalid(Pooled({ids}, out), "no offsets or lengths"));
  EXPECT_TRUE(IsInvalid(Pooled({ids, {}, ids}, out), "lengths has 3 values"));
}

TEST_F(Validate, RefusesImpossibleBatchSizesAndInverseIndices) {
  const auto* odd = reinterpret_cast<const int32_t*>(reinterpret_cast<char*>(ids.data()) + 2);
  for (const auto& [span, words] : {std::pair(IndexSpan(ids.data(), -2), " has an impossible size"),
                                    {IndexSpan(static_cast<int32_t*>(nullptr), 2), " is null"},
                                    {IndexSpan(odd, 2), " is not aligned"}}) {
    Request sized = {ids, offsets};
    sized.batch_sizes = span;
    EXPECT_TRUE(IsInvalid(Pooled(sized, out), std::string("batch_sizes") + words));
    Request indexed = {ids, offsets};
    indexed.inverse_indices = span;
    EXPECT_TRUE(IsInvalid(Pooled(indexed, out), std::string("inverse_indices") + words));
  }
  Request indexed = {ids, offsets};
  indexed.inverse_indices = {reinterpret_cast<int32_t*>(&out[18]), 2};
  EXPECT_TRUE(IsInvalid(Pooled(indexed, out), "overlaps inverse_indices"));
}

TEST_F(Validate, RefusesImpossibleOutputs) {
  const Request request = {ids, offsets};
  constexpr FloatType kF32 = FloatType::kF32;
  EXPECT_TRUE(IsInvalid(Pooled(request, {nullptr, 16, kF32}), "output is null"));
  EXPECT_TRUE(IsInvalid(Pooled(request, {out.data(), 16, static_cast<FloatType>(9)}), "type 9"));
  EXPECT_TRUE(IsInvalid(Pooled(request, {reinterpret_cast<char*>(out.data()) + 2, 16, kF32}),
                        "not aligned"));
  for (const int64_t stride : {int64_t{-8}, int64_t{7}, INT64_MAX}) {
    EXPECT_TRUE(IsInvalid(Pooled(request, {out.data(), 20, kF32, stride}), "row stride"));
  }
}

TEST_F(Validate, TheLastRowNeedsNoGapAfterIt) {
  EXPECT_OK(Pooled({ids, offsets}, {out.data(), 20, FloatType::kF32, 12}));
  EXPECT_TRUE(IsInvalid(Pooled({ids, offsets}, {out.data(), 19, FloatType::kF32, 12}), "needs 20"));
}

TEST_F(Validate, RefusesAnOutputOverAnInput) {
  const Output front = {out.data(), 16, FloatType::kF32};
  EXPECT_OK(Pooled({ids, offsets, {}, &out[16]}, front));
  EXPECT_TRUE(IsInvalid(Pooled({ids, offsets, {}, &out[15]}, front), "overlaps weights"));
  EXPECT_TRUE(IsInvalid(CheckLookup(plan, {}, Operation::kGatherPacked, {ids, offsets},
                                    AsOutput({offsets.data(), 18}))
                            .status(),
                        "overlaps offsets"));
  EXPECT_TRUE(IsInvalid(CheckDequantize({out.data(), 1, 4}, out), "overlaps the packed rows"));
}

TEST_F(Validate, RefusesImpossiblePackedRows) {
  EXPECT_TRUE(IsInvalid(CheckDequantize({ids.data(), -1, 4}, out), "row count of -1"));
  EXPECT_TRUE(IsInvalid(CheckDequantize({ids.data(), INT64_MAX, 4}, out), "limit"));
  EXPECT_TRUE(IsInvalid(CheckDequantize({ids.data(), 1, INT32_MAX}, out), "dim 2147483647"));
}

TEST_F(Validate, ExplainsOffsets) {
  EXPECT_EQ(Explain({0, 1, 1, 2, 3}), "");
  EXPECT_EQ(Explain({1, 1, 1, 2, 3}),
            R"(feature 0 (table "a"): offsets[0] is 1, but offsets must start at 0)");
  EXPECT_EQ(Explain({0, 1, 2, 1, 3}),
            R"(feature 1 (table "b"): offsets[3] is 1, which is less than the offset before it)");
  EXPECT_EQ(Explain({0, 4, 1, 2, 3}),
            R"(feature 0 (table "a"): offsets[1] is 4, but there are only 3 ids)");
  EXPECT_EQ(
      Explain({0, 1, 1, 2, 2}),
      R"(feature 1 (table "b"): offsets[4] is 2, but the last offset must be the count of ids, 3)");
  EXPECT_EQ(Explain({0, 1, 1, 2, 2}, false, true), "");
}

TEST_F(Validate, ExplainsLengths) {
  EXPECT_EQ(Explain({1, 0, 1, 1}, true), "");
  EXPECT_EQ(
      Explain({3, 1, -1, 0}, true),
      R"(feature 1 (table "b"): lengths[2] is -1, which is outside 0 to the count of ids, 3)");
  EXPECT_EQ(Explain({1, 0, 1, 0}, true), "the lengths add up to 2, but there are 3 ids");
  EXPECT_EQ(Explain({1, 0, 1, 0}, true, true), "");
  EXPECT_EQ(Explain({1, 2, 1, 0}, true, true), "the lengths add up to 4, but there are 3 ids");
}

}  // namespace
}  // namespace tbe::test
