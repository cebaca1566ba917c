// This file implements `tbe inspect`.
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/inspect_table.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "tbe/file/features_json.h"
#include "tbe/internal/file/address.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/model.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

constexpr char kHelp[] = R"(usage: tbe inspect MODEL [--json]
       tbe inspect MODEL --table=T --id=N [--json]
       tbe inspect MODEL --table=T --keys [--json]

The first form verifies the checksums of MODEL, and lists its tables in byte order of their names.
It also shows the default rows of keyed tables, and the features and metadata that MODEL stores.
MODEL is a file, or an address that `tbe publish` has filled: all its rows are then fetched.

The other forms look into one table, and need not read all of MODEL.

  --id=N        print the row that this id reads, and how the id reaches it
  --feature=F   in place of --table: follow the id through the options of stored feature number F
  --keys        list the keys of a keyed table in ascending order, each with the number of its row
  --json        print JSON instead
)";

// Verifies a published model, by fetching every row. A fetch checks the rows' checksums.
absl::Status FetchAllRows(const Model& model) {
  int64_t total = 0;
  for (const Table& table : model.tables()) total += table.layout.bytes();
  const Progress progress = NewProgressBar();
  std::mutex mutex;
  int64_t done = 0;  // Guarded by mutex.
  for (const Table& table : model.tables()) {
    const auto fetch = [&](int64_t first, int64_t count, std::vector<uint8_t>& rows) {
      rows.resize(count * table.layout.stride);
      TBE_RETURN_IF_ERROR(ReadRows(table, first, count, rows.data()));
      const std::lock_guard lock(mutex);
      if (progress) progress(done += count * table.layout.stride, total);
      return absl::OkStatus();
    };
    TBE_RETURN_IF_ERROR(ForEachPieceOfRows(table.layout, fetch));
  }
  return absl::OkStatus();
}

// Returns a line for each default row, each stored feature and each entry of the metadata.
std::string DescribeStored(const Model& model) {
  std::string text;
  for (const Table& table : model.tables()) {
    if (table.layout.remap.default_row == kNoRow) continue;
    absl::StrAppend(&text, "table ", InQuotes(table.name), " gives row ",
                    table.layout.remap.default_row, " for a missing key\n");
  }
  for (size_t f = 0; f < model.features().size(); ++f) text += FeatureLine(model, f);
  for (const auto& [key, value] : model.metadata()) {
    absl::StrAppend(&text, "metadata ", InQuotes(key), ": ", InQuotes(value), "\n");
  }
  return text;
}

std::string AsText(const Model& model, int version) {
  std::vector<Cells> lines = {TableHeadings({"stride", "size"})};
  int64_t total = 0;
  for (const Table& table : model.tables()) {
    const int64_t bytes = table.layout.bytes() + table.layout.remap.bytes();
    total += bytes;
    lines.push_back(TableCells(table.name, table.layout,
                               {absl::StrCat(table.layout.stride), FormatBytes(bytes)}));
  }
  std::string text =
      absl::StrCat(FormatColumns(lines), FormatBytes(total), " in all; format version ", version,
                   "; the checksums match\n", DescribeStored(model));
  if (const std::vector<std::string> order = model.OrderInDoubt(); !order.empty()) {
    absl::StrAppend(&text, "a lookup must name its features, such as ", FeaturesFlag(order), "\n");
  }
  return text;
}

std::string AsJson(const Model& model, int version) {
  const auto append = [](std::string* out, const Table& table) {
    absl::StrAppend(out, "  ", JsonTable(table.name, table.layout));
  };
  return absl::StrCat(R"({"version": )", version, R"(, "metadata": )",
                      JsonMetadata(model.metadata()), ", \"tables\": [\n",
                      absl::StrJoin(model.tables(), ",\n", append),
                      "\n], \"features\": ", FeaturesToJson(model.features()), "}\n");
}

absl::Status Inspect(const Arguments& arguments) {
  if (arguments.Has("keys")) return InspectKeys(arguments);
  if (arguments.Has("id")) return InspectId(arguments);
  if (arguments.Has("table")) return WrongCall("--table needs --id or --keys");
  if (arguments.Has("feature")) return WrongCall("--feature needs --id");
  LoadOptions options;
  options.map = true;  // This lets it verify a model that is larger than memory.
  options.remote_cache_bytes = 0;
  TBE_ASSIGN_OR_RETURN(const Model model, Model::Load(arguments.operand(0), options));
  if (IsAddress(arguments.operand(0))) TBE_RETURN_IF_ERROR(FetchAllRows(model));
  const int version = OldestFormatFor(model);  // Every model is written in that format.
  return Print(arguments.Has("json") ? AsJson(model, version) : AsText(model, version));
}

}  // namespace

Command InspectCommand() {
  return {"inspect",
          "verify a model and list its tables, or show a row or a table's keys",
          kHelp,
          {"MODEL"},
          {"table", "feature", "id"},
          {"keys", "json"},
          Inspect};
}

}  // namespace tbe::cli
