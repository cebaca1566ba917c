// The patches of a keyed table whose remap is not in host memory. The host then edits a copy of the
// remap, and lists the slots to be written. Here memcpy does those writes, so no GPU is needed.
#include "tbe/internal/versions/patch.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "tbe/internal/versions/served_table.h"
#include "tbe/remap.h"
#include "tests/support/random.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

TEST(Patches, OfACopiedRemapFollowAMapAlsoWhenSomeAreDropped) {
  constexpr int64_t kCapacity = 50;
  const CopyBytes copy = [](void* to, const void* from, int64_t bytes) {
    std::memcpy(to, from, bytes);
    return absl::OkStatus();
  };
  // The key 0 begins with the default row, which it changes until it is first erased.
  float default_value = 1;
  bool key_has_default_row = true;
  const std::vector<int64_t> first_keys = {0};
  const TableLayout one = {reinterpret_cast<const uint8_t*>(&default_value), 1, 1, 4,
                           RowFormat::kFp32};
  const Table first = Must(WithDefaultRow(Must(WithKeys({"k", one}, first_keys)), 0));
  Table table = Must(ReadIntoHost({Must(WithCapacity(first, kCapacity, copy))}, nullptr))[0];
  table.gpu = 0;
  const auto holding = Must(ServedTable::Create(table, kCapacity, copy));

  Random random(1);
  std::map<int64_t, float> expected = {{0, default_value}};
  int overfills = 0;
  for (int round = 0; round < 2000; ++round) {
    std::map<int64_t, float> next = expected;
    std::vector<int64_t> erased(random.Below(20));
    for (int64_t& key : erased) next.erase(key = random.Below(2 * kCapacity));
    std::vector<int64_t> written(random.Below(20));
    std::vector<float> values;
    for (int64_t& key : written) {
      key = random.Below(2 * kCapacity);
      next[key] = values.emplace_back(random.Signed());
    }
    const RowChange erase = RowChange::Erase("k", erased);
    const RowChange write =
        RowChange::Floats("k", written, {values.data(), static_cast<int64_t>(values.size()), 1});

    absl::StatusOr<Patch> patch = holding->NewPatch({{&erase, 0}, {&write, 1}});
    ASSERT_EQ(patch.ok(), next.size() <= kCapacity) << patch.status();
    overfills += patch.ok() ? 0 : 1;
    if (patch.ok() && !random.OneIn(4)) {
      std::map<const uint8_t*, int> targets;
      for (const Write& one : patch->writes) {
        ASSERT_EQ(++targets[one.to], 1);
        std::memcpy(one.to, one.from, one.bytes);
      }
      patch->keys->Commit();
      expected = next;
      key_has_default_row &= std::count(erased.begin(), erased.end(), 0) == 0;
      if (key_has_default_row) default_value = expected[0];
    }

    std::map<int64_t, float> served;
    for (int64_t key = 0; key < 2 * kCapacity; ++key) {
      const uint32_t row = FindRow(table.layout, key);
      if (row != kNoRow) std::memcpy(&served[key], table.layout.row(row), sizeof(float));
    }
    ASSERT_EQ(served, expected) << "round " << round;
    float served_default = 0;
    std::memcpy(&served_default, table.layout.row(0), sizeof(float));
    ASSERT_EQ(served_default, default_value) << "round " << round;
  }
  EXPECT_GT(overfills, 10);
}

}  // namespace
}  // namespace tbe::test
