// This file implements `tbe inspect`.
#include <iostream>
#include <mutex>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "tbe/internal/file/address.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/internal/rows/copy_rows.h"
#include "tbe/model.h"
#include "tbe/row_source.h"
#include "tbe/status_macros.h"
#include "valkey/manifest.h"

namespace tbe::cli {
namespace {

constexpr char kHelp[] = R"(usage: tbe inspect MODEL [--json]

Verifies the checksums of MODEL, and lists its tables in byte order of their names.
MODEL is a file, or an address that `tbe publish` has filled: all its rows are then fetched.

  --json   print JSON instead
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

std::string AsText(const Model& model, absl::string_view version) {
  std::vector<Cells> lines = {TableHeadings({"stride", "size"})};
  int64_t total = 0;
  for (const Table& table : model.tables()) {
    const int64_t bytes = table.layout.bytes() + table.layout.remap.bytes();
    total += bytes;
    lines.push_back(TableCells(table.name, table.layout,
                               {absl::StrCat(table.layout.stride), FormatBytes(bytes)}));
  }
  std::string text = absl::StrCat(FormatColumns(lines), FormatBytes(total),
                                  " in all; format version ", version, "; the checksums match\n");
  if (const std::vector<std::string> order = model.OrderInDoubt(); !order.empty()) {
    absl::StrAppend(&text, "a lookup must name its features, such as ", FeaturesFlag(order), "\n");
  }
  return text;
}

absl::StatusOr<std::string> AsJson(const Model& model, absl::string_view version) {
  std::vector<std::string> tables;
  for (const Table& table : model.tables()) {
    const TableLayout& layout = table.layout;
    TBE_ASSIGN_OR_RETURN(const std::string name, JsonString(table.name, /*ascii=*/true));
    tables.push_back(absl::StrFormat(
        R"(  {"name": %s, "format": "%s", "rows": %d, "dim": %d, "stride": %d, "bytes": %d, )"
        R"("remap": "%s", "remap_bytes": %d})",
        name, TraitsOf(layout.format).name, layout.rows, layout.dim, layout.stride, layout.bytes(),
        NameOf(layout.remap.kind), layout.remap.bytes()));
  }
  return absl::StrCat(R"({"version": )", version, ", \"tables\": [\n", absl::StrJoin(tables, ",\n"),
                      "\n]}\n");
}

absl::Status Inspect(const Arguments& arguments) {
  LoadOptions options;
  options.map = true;  // This lets it verify a model that is larger than memory.
  options.remote_cache_bytes = 0;
  TBE_ASSIGN_OR_RETURN(const Model model, Model::Load(arguments.operand(0), options));
  const bool is_address = IsAddress(arguments.operand(0));
  if (is_address) TBE_RETURN_IF_ERROR(FetchAllRows(model));
  const std::string version = is_address ? absl::StrCat(valkey::kStoredFormat) : kVersion;
  TBE_ASSIGN_OR_RETURN(const std::string text,
                       arguments.Has("json") ? AsJson(model, version) : AsText(model, version));
  if (std::cout << text << std::flush) return absl::OkStatus();
  return absl::UnavailableError("cannot write to standard output");
}

}  // namespace

Command InspectCommand() {
  return {"inspect", "verify a model and list its tables", kHelp, {"MODEL"}, {}, {"json"}, Inspect};
}

}  // namespace tbe::cli
