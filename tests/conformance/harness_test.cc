// The suite's own checks must be able to fail, and say where.
#include <algorithm>
#include <cstdlib>

#include "gtest/gtest-spi.h"
#include "tests/support/backend.h"
#include "tests/support/call.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

TEST(Checks, NameTheFirstElementThatDiffers) {
  const Plan plan = Must(Plan::Create(Must(Model::FromTables({SmallTable("a"), SmallTable("b")}))));
  for (const auto& [lookup, words] :
       {std::pair(Lookup::kPooled, "sum), sample 0, bag 2 of 2 ids from position 1, column 2"),
        {Lookup::kSequence, "sum), id 1 at position 1, column 2"}}) {
    const StagedCall staged({plan, {2, {0, 1, 2}, {1, 0, 2, 0}}, {lookup}}, MemoryOf(Device::kCpu));
    const Output out = staged.output();
    const Bytes expected = staged.call().ByReference().output;
    std::copy(expected.begin(), expected.end(), static_cast<uint8_t*>(out.data));
    staged.ExpectAsReference();
    static_cast<uint8_t*>(out.data)[6 * sizeof(float)] ^= 1;
    EXPECT_NONFATAL_FAILURE(staged.ExpectAsReference(), words);
  }
}

TEST(Checks, NameTheBagThatASampleOrAMatrixHas) {
  const Plan plan =
      Must(Plan::Create(Must(Model::FromTables({SmallTable()})), {{"a"}, {"a", Pooling::kMax, 2}}));
  const Batch batch = Indexed(SizedBatch({0, 1, 2}, {{1}, {0, 2}}), {0, 1});
  for (const auto& [form, words] :
       {std::pair(Form{}, "max_length 2, max), sample 0, bag 2 of 2 ids from position 1, column 2"),
        {Compact(), "max_length 2, max), bag 1 of 0 ids from position 1, column 2"}}) {
    const Call call(plan, batch, form);
    const Bytes expected = call.ByReference().output;
    Bytes actual = expected;
    actual[6 * sizeof(float)] ^= 1;
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, call.Difference(actual, expected));
  }
}

#ifndef __SANITIZE_ADDRESS__  // which would stop the program at the write
void WriteBesideABuffer(int byte) {
  GuardedBuffer(MemoryOf(Device::kCpu), nullptr, 8).data()[byte] = 0;
}

TEST(Checks, SeeAWriteBesideABuffer) {
  if (std::getenv("TBE_NO_GUARDS") != nullptr) GTEST_SKIP() << "guards are turned off";
  EXPECT_NONFATAL_FAILURE(WriteBesideABuffer(-1), "byte -1 of a buffer of 8");
  EXPECT_NONFATAL_FAILURE(WriteBesideABuffer(8), "byte 8 of a buffer of 8");
}
#endif

}  // namespace
}  // namespace tbe::test
