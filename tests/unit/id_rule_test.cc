// These tests check the rule by which both engines turn a feature's ids into rows. The reference
// does not use it.
#include "tbe/internal/lookup/id_rule.h"

#include <vector>

#include "gtest/gtest.h"
#include "tbe/request.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

// An array remap gives the largest divisors. The rule reads only its size.
IdRule Modulo(int64_t divisor) {
  TableLayout table;
  table.remap = {Remap::Kind::kArray, divisor};
  return {0, std::nullopt, true, table};
}

TEST(IdRule, ModuloGivesPythonsRemainders) {
  EXPECT_EQ(Modulo(1000).Apply(-2), 998);
  EXPECT_EQ(Modulo(1000).Apply(-1000), 0);
  EXPECT_EQ(Modulo(1000).Apply(INT64_MIN), 192);  // An unsigned remainder would be 808.
  EXPECT_EQ(Modulo(1000).Apply(INT64_MAX), 807);
  EXPECT_EQ(Modulo(kMaxRows).Apply(INT64_MIN), INT32_MAX);
  EXPECT_EQ(Modulo(1).Apply(INT64_MIN), 0);
  EXPECT_EQ(Modulo(1000).Apply(kPrunedId), kPrunedId);
}

TEST(IdRule, ModuloAgreesWithDivisionForManyDivisors) {
  Random random(1);
  std::vector<int64_t> divisors;
  for (int64_t small = 1; small <= 300; ++small) divisors.push_back(small);
  for (int bits = 9; bits <= 40; ++bits) {
    const int64_t power = int64_t{1} << bits;
    divisors.insert(divisors.end(), {power - 1, power, power + 1});
    for (int i = 0; i < 30; ++i) divisors.push_back(1 + random.Below(power));
  }
  for (const int64_t divisor : divisors) {
    const IdRule rule = Modulo(divisor);
    std::vector<int64_t> ids = {0, INT64_MAX, INT64_MIN, INT32_MAX, INT32_MIN, UINT32_MAX};
    for (int i = 0; i < 60; ++i) {
      // The estimate of the quotient is most often wrong beside a large multiple of the divisor.
      const int64_t any = i == 0 ? INT64_MAX - 1 : random.Below(INT64_MAX) >> (i % 3 * 20);
      const int64_t multiple = any - any % divisor;
      ids.insert(ids.end(), {any, -any, multiple - 1, multiple, multiple + 1, -multiple - 1,
                             -multiple, -multiple + 1});
    }
    for (const int64_t id : ids) {
      const int64_t expected = id == kPrunedId ? id : (id % divisor + divisor) % divisor;
      ASSERT_EQ(rule.Apply(id), expected) << id << " % " << divisor;
    }
  }
}

TEST(IdRule, ComparesThePaddingIdBeforeTheModulo) {
  const IdRule rule(0, 4, true, SmallTable().layout);
  EXPECT_EQ(rule.Apply(4), kPrunedId);
  EXPECT_EQ(rule.Apply(1), 1);
  EXPECT_EQ(rule.Apply(7), 1);
  EXPECT_FALSE(rule.IsPadding(kPrunedId));
}

TEST(IdRule, WithoutOptionsChangesNothing) {
  for (const IdRule& rule : {IdRule(), IdRule(0, std::nullopt, false, SmallTable().layout)}) {
    EXPECT_FALSE(rule.changes_ids() || rule.truncates() || rule.IsPadding(0));
    EXPECT_EQ(rule.Apply(INT64_MIN), INT64_MIN);
    EXPECT_EQ(rule.Kept(kMaxIds), kMaxIds);
  }
}

}  // namespace
}  // namespace tbe::test
