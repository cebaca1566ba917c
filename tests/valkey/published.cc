#include "tests/valkey/published.h"

#include <algorithm>
#include <vector>

#include "gtest/gtest.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"
#include "tests/support/status.h"
#include "tests/support/tables.h"

namespace tbe::test {
namespace {

absl::string_view BytesOf(const void* data, int64_t size) {
  return {static_cast<const char*>(data), static_cast<size_t>(size)};
}

}  // namespace

PublishOptions PromptPublish() {
  PublishOptions options;
  options.grace = {};
  options.deadline = options.lease = std::chrono::seconds(30);
  options.threads = 1;
  return options;
}

LoadOptions Uncached(std::chrono::milliseconds deadline) {
  LoadOptions options;
  options.remote_deadline = deadline;
  options.remote_cache_bytes = 0;
  return options;
}

Model ModelOf(int64_t seed, int64_t rows) {
  Random random(seed);
  return Must(Model::FromTables({RandomTable("t", {RowFormat::kInt4, 128, rows}, random)}));
}

std::string MustPublish(const Model& model, const std::string& address) {
  const PublishReport report = Must(Publish(model, address, PromptPublish()));
  Must(report.cleanup);
  return report.version;
}

absl::Status ReadAndCompare(const Model& remote, const Model& expected) {
  EXPECT_TRUE(remote.features() == expected.features());
  EXPECT_TRUE(remote.metadata() == expected.metadata());
  EXPECT_EQ(remote.tables().size(), expected.tables().size());
  for (size_t i = 0; i < std::min(remote.tables().size(), expected.tables().size()); ++i) {
    const Table& table = remote.tables()[i];
    const TableLayout& got = table.layout;
    const TableLayout& want = expected.tables()[i].layout;
    EXPECT_EQ(table.name, expected.tables()[i].name);
    if (got.rows != want.rows || got.dim != want.dim || got.format != want.format ||
        got.remap.kind != want.remap.kind || got.remap.default_row != want.remap.default_row ||
        BytesOf(got.remap.data, got.remap.bytes()) !=
            BytesOf(want.remap.data, want.remap.bytes())) {
      ADD_FAILURE() << "the shape or the remap of table " << Quoted(table.name) << " differs";
      continue;
    }
    std::vector<uint8_t> rows(got.bytes());
    TBE_RETURN_IF_ERROR(ReadRows(table, 0, got.rows, rows.data()));
    for (int64_t row = 0; row < got.rows; ++row) {
      if (BytesOf(&rows[row * got.stride], got.row_bytes()) ==
          BytesOf(want.row(row), want.row_bytes()))
        continue;
      ADD_FAILURE() << "row " << row << " of table " << Quoted(table.name) << " differs";
      break;
    }
  }
  return absl::OkStatus();
}

absl::Status Serves(const std::string& address, const Model& expected) {
  TBE_ASSIGN_OR_RETURN(const Model remote, Model::Load(address, Uncached()));
  return ReadAndCompare(remote, expected);
}

absl::Status LookUpAndCompare(Context& context, const Model& expected) {
  const TableLayout& table = expected.tables()[0].layout;
  const std::vector<int32_t> one = {1};
  std::string row(table.row_bytes(), '\0');
  TBE_RETURN_IF_ERROR(context.GatherPacked(
      {one, {}, one}, {reinterpret_cast<uint8_t*>(row.data()), table.row_bytes()}));
  EXPECT_EQ(row, BytesOf(table.row(FindRow(table, 1)), table.row_bytes()));
  return absl::OkStatus();
}

}  // namespace tbe::test
