#include "cli/inspect_table.h"

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "tbe/inspect.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

// An unsigned id of 2^63 or more keeps its bits, as it does in a request.
absl::StatusOr<int64_t> ParseId(const Arguments& arguments) {
  TBE_ASSIGN_OR_RETURN(const std::string text, arguments.Text("id"));
  if (int64_t id = 0; absl::SimpleAtoi(text, &id)) return id;
  if (uint64_t id = 0; absl::SimpleAtoi(text, &id) && id != UINT64_MAX) {
    return static_cast<int64_t>(id);
  }
  return WrongCall(absl::StrCat("--id must be an integer from ", INT64_MIN, " to ", UINT64_MAX - 1,
                                ", not ", Quoted(text)));
}

absl::StatusOr<std::optional<size_t>> ParseFeatureNumber(const Arguments& arguments) {
  if (arguments.Has("table") == arguments.Has("feature")) {
    return WrongCall("--id needs either --table or --feature");
  }
  if (!arguments.Has("feature")) return std::nullopt;
  TBE_ASSIGN_OR_RETURN(const std::string text, arguments.Text("feature"));
  if (size_t number = 0; absl::SimpleAtoi(text, &number)) return number;
  return WrongCall("--feature must be the number of a stored feature, not " + Quoted(text));
}

// Says in words what becomes of the id that the table is asked for.
std::string DescribeRoute(const IdTrace& trace, int64_t id, const TableLayout& table) {
  const std::string subject = absl::StrCat("id ", trace.table_id);
  const std::string row = absl::StrCat("row ", trace.row.value_or(0));
  switch (trace.route) {
    case Route::kRowNumber:
      return absl::StrCat(subject, " reads ", row, ", because the table has no remap");
    case Route::kArrayRemap:
      return absl::StrCat(subject, " reads ", row, ", which the table's array remap gives it");
    case Route::kKey:
      return absl::StrCat(subject, " is a key of the table, and reads ", row);
    case Route::kDefaultRow:
      return absl::StrCat(subject, " is a missing key, so it reads the default row, ", row);
    case Route::kMissingKey:
      return subject + " is a missing key, and the table has no default row, so it gives zeros";
    case Route::kPruned:
      return subject + (id == kPrunedId ? " stands for a pruned row in any table, so it gives zeros"
                                        : " is pruned by the table's remap, so it gives zeros");
    case Route::kPadding:
      return absl::StrCat("id ", id, " is the feature's padding id, so it is left out of its bag");
    case Route::kBadId:
      break;
  }
  return absl::StrCat(subject, " is a bad id, because the table has ", table.id_limit(),
                      " ids, counted from 0. A lookup fails, or gives zeros if it skips bad ids");
}

std::string Hexadecimal(const std::vector<uint8_t>& bytes) {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

std::string TraceAsText(const IdTrace& trace, int64_t id, const Table& table) {
  const TableLayout& layout = table.layout;
  std::string text = absl::StrCat("table ", InQuotes(table.name), ": ", layout.rows, " ",
                                  TraitsOf(layout.format).name, " rows of dim ", layout.dim,
                                  ", remap ", NameOf(layout.remap.kind), "\n");
  if (trace.route != Route::kPadding && trace.table_id != id) {
    absl::StrAppend(&text, "id ", id, " modulo ", layout.id_limit(), " is id ", trace.table_id,
                    "\n");
  }
  absl::StrAppend(&text, DescribeRoute(trace, id, layout), "\n");
  if (!trace.row) return text;
  const auto append = [](std::string* out, float value) { *out += FormatFloat(value); };
  absl::StrAppend(&text, "values: ", absl::StrJoin(trace.values, " ", append), "\n");
  if (trace.scale && trace.bias) {
    absl::StrAppend(&text, "scale: ", FormatFloat(*trace.scale),
                    "\nbias: ", FormatFloat(*trace.bias), "\n");
  }
  return absl::StrCat(text, "bytes: ", Hexadecimal(trace.packed), "\n");
}

std::string TraceAsJson(const IdTrace& trace, int64_t id, const Table& table) {
  const auto append = [](std::string* out, float value) { *out += JsonNumber(value); };
  return absl::StrCat(
      R"({"table": )", PrintableJson(table.name), R"(, "id": )", id, R"(, "table_id": )",
      trace.table_id, R"(, "route": ")", kRouteNames[static_cast<int>(trace.route)],
      R"(", "row": )", trace.row ? absl::StrCat(*trace.row) : "null", R"(, "scale": )",
      trace.scale ? JsonNumber(*trace.scale) : "null", R"(, "bias": )",
      trace.bias ? JsonNumber(*trace.bias) : "null", R"(, "packed": ")", Hexadecimal(trace.packed),
      R"(", "values": [)", absl::StrJoin(trace.values, ", ", append), "]}\n");
}

// Returns a line for each stored feature of this table that does not pass `id` on as it is. Without
// those lines, the row that --table shows could be taken for the one that a server reads.
absl::StatusOr<std::string> DescribeFeaturesThatChange(const Inspector& inspector,
                                                       const std::string& table, int64_t id) {
  std::string text;
  const Model model = inspector.model();
  const absl::Span<const Feature> features = model.features();
  for (size_t f = 0; f < features.size(); ++f) {
    if (features[f].table != table || (!features[f].modulo && !features[f].padding_id)) continue;
    TBE_ASSIGN_OR_RETURN(const IdTrace trace, inspector.Trace(features[f], id));
    if (trace.table_id == id) continue;
    absl::StrAppend(&text, "feature ", f,
                    trace.route == Route::kPadding
                        ? " leaves this id out, as its padding id"
                        : absl::StrCat(" first turns this id into id ", trace.table_id),
                    ". To follow that, pass --feature=", f, " in place of --table\n");
  }
  return text;
}

}  // namespace

absl::Status InspectId(const Arguments& arguments) {
  TBE_ASSIGN_OR_RETURN(const int64_t id, ParseId(arguments));
  TBE_ASSIGN_OR_RETURN(const std::optional<size_t> number, ParseFeatureNumber(arguments));
  Feature feature;
  TBE_ASSIGN_OR_RETURN(feature.table, arguments.Text("table", ""));
  TBE_ASSIGN_OR_RETURN(const Inspector inspector, Inspector::Open(arguments.operand(0)));
  const Model model = inspector.model();
  if (number) {
    if (*number >= model.features().size()) {
      return InvalidArgument("the model stores ", model.features().size(),
                             " features, so it has no feature ", *number);
    }
    feature = model.features()[*number];
  }
  TBE_ASSIGN_OR_RETURN(const IdTrace trace, inspector.Trace(feature, id));
  const Table& table = model.tables()[*model.Find(feature.table)];
  if (arguments.Has("json")) return Print(TraceAsJson(trace, id, table));
  if (number) return Print(FeatureLine(model, *number) + TraceAsText(trace, id, table));
  TBE_ASSIGN_OR_RETURN(const std::string notes,
                       DescribeFeaturesThatChange(inspector, feature.table, id));
  return Print(TraceAsText(trace, id, table) + notes);
}

absl::Status InspectKeys(const Arguments& arguments) {
  constexpr size_t kBytesPerWrite = 1 << 16;
  if (arguments.Has("id") || arguments.Has("feature")) {
    return WrongCall("--keys takes --table, and neither --id nor --feature");
  }
  TBE_ASSIGN_OR_RETURN(const std::string table, arguments.Text("table"));
  TBE_ASSIGN_OR_RETURN(const Inspector inspector, Inspector::Open(arguments.operand(0)));
  TBE_ASSIGN_OR_RETURN(const std::vector<StoredKey> keys, inspector.Keys(table));
  const bool as_json = arguments.Has("json");
  std::string text =
      as_json ? absl::StrCat(R"({"table": )", PrintableJson(table), R"(, "keys": [)") : "";
  const char* separator = "\n";
  for (const auto& [key, row] : keys) {
    if (as_json) {
      absl::StrAppend(&text, std::exchange(separator, ",\n"), R"(  {"key": )", key, R"(, "row": )",
                      row, "}");
    } else {
      absl::StrAppend(&text, key, "\t", row, "\n");
    }
    if (text.size() >= kBytesPerWrite) TBE_RETURN_IF_ERROR(Print(std::exchange(text, "")));
  }
  return Print(as_json ? text + "\n]}\n" : text);
}

}  // namespace tbe::cli
