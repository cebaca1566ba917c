// `tbe inspect`.
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/terminal.h"
#include "tbe/file/json.h"
#include "tbe/file/model_format.h"
#include "tbe/model.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

constexpr char kHelp[] = R"(usage: tbe inspect MODEL [--json]

Verifies the checksums of MODEL, and lists its tables in the order of the default features.

  --json   print JSON instead
)";

std::string AsText(const Model& model) {
  std::vector<std::vector<std::string>> lines = {
      {std::begin(kTableHeadings), std::end(kTableHeadings)}};
  lines[0].insert(lines[0].end(), {"stride", "size"});
  int64_t total = 0;
  for (const Table& table : model.tables()) {
    const int64_t bytes = table.layout.bytes() + table.layout.remap.bytes();
    total += bytes;
    std::vector<std::string>& cells = lines.emplace_back(TableCells(table.name, table.layout));
    cells.insert(cells.end(), {absl::StrCat(table.layout.stride), FormatBytes(bytes)});
  }
  return absl::StrCat(FormatColumns(lines), FormatBytes(total), " in all; format version ",
                      kVersion, "; the checksums match\n");
}

absl::StatusOr<std::string> AsJson(const Model& model) {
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
  return absl::StrCat(R"({"version": )", kVersion, ", \"tables\": [\n",
                      absl::StrJoin(tables, ",\n"), "\n]}\n");
}

absl::Status Inspect(const Arguments& arguments) {
  LoadOptions options;
  options.map = true;  // so that a model larger than memory can be verified
  TBE_ASSIGN_OR_RETURN(const Model model, Model::Load(arguments.operand(0), options));
  TBE_ASSIGN_OR_RETURN(const std::string text,
                       arguments.Has("json") ? AsJson(model) : AsText(model));
  if (std::cout << text << std::flush) return absl::OkStatus();
  return absl::UnavailableError("cannot write to standard output");
}

}  // namespace

Command InspectCommand() {
  return {"inspect", "verify a model and list its tables", kHelp, {"MODEL"}, {}, {"json"}, Inspect};
}

}  // namespace tbe::cli
