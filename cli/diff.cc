// This file implements `tbe diff`.
#include "tbe/diff.h"

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/json_output.h"
#include "cli/terminal.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/file/model_format.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

constexpr char kHelp[] = R"(usage: tbe diff OLD NEW [flags]

Tells what has changed from the model OLD to the model NEW. Each is a file, or an address that
`tbe publish` has filled. For each table, it counts the ids that read other values, and the ids or
keys that were added and removed. It also gives the size of the change:

  relative change   the norm of the differences, divided by the norm of the old values
  max change        the greatest difference in any one value

It compares what each id reads, so the tables may differ in format, and keys may have moved to other
rows. The exit status is 0 whether or not the models differ.

  --tables=REGEX    compare only the tables whose names contain a match
  --max_ids=N       list at most N changed, added and removed ids of each table, or all. Default: 10
  --threads=N       default: one for each usable core
  --json            print JSON instead
)";

absl::StatusOr<int64_t> ParseMaxIds(const Arguments& arguments) {
  if (!arguments.Has("max_ids")) return DiffOptions().max_ids;
  TBE_ASSIGN_OR_RETURN(const std::string text, arguments.Text("max_ids"));
  if (absl::EqualsIgnoreCase(text, "all")) return INT64_MAX;
  if (int64_t count = 0; absl::SimpleAtoi(text, &count) && count >= 0) return count;
  return WrongCall("--max_ids must be a count or all, not " + Quoted(text));
}

std::string FormatChange(double change) { return absl::StrFormat("%.4g", change); }

// Returns a line such as "  format: int4 -> int8", or nothing if the two values are equal.
template <typename Value>
std::string ChangeLine(absl::string_view what, const Value& before, const Value& after) {
  return before == after ? "" : absl::StrCat("  ", what, ": ", before, " -> ", after, "\n");
}

// Returns a line that lists `ids`, which are the first of `count`, or nothing if there are none.
template <typename Id, typename Append>
std::string IdsLine(const char* what, const std::vector<Id>& ids, int64_t count, Append append) {
  if (ids.empty()) return "";
  const int64_t more = count - static_cast<int64_t>(ids.size());
  return absl::StrCat("  ", what, ": ", absl::StrJoin(ids, ", ", append),
                      more != 0 ? absl::StrCat(", and ", more, " more") : "", "\n");
}

std::string DescribeLayouts(const TableLayout& before, const TableLayout& after) {
  const auto default_row = [](const TableLayout& table) {
    return table.remap.default_row == kNoRow ? "none" : absl::StrCat(table.remap.default_row);
  };
  const bool are_pruned =
      before.remap.kind == Remap::Kind::kArray && after.remap.kind == Remap::Kind::kArray;
  return ChangeLine<std::string>("format", TraitsOf(before.format).name,
                                 TraitsOf(after.format).name) +
         ChangeLine("rows", before.rows, after.rows) + ChangeLine("dim", before.dim, after.dim) +
         ChangeLine<std::string>("remap", NameOf(before.remap.kind), NameOf(after.remap.kind)) +
         (are_pruned ? ChangeLine("ids in the remap", before.remap.size, after.remap.size) : "") +
         ChangeLine("default row", default_row(before), default_row(after));
}

// Returns what the table's line in the columns does not tell, under a heading.
std::string DescribeTable(const TableDiff& table) {
  std::string text = ChangeLine("name", InQuotes(table.name), InQuotes(table.new_name));
  if (table.before && table.after) {
    text += DescribeLayouts(*table.before, *table.after);
    if (table.default_row_changed) text += "  missing keys read other values\n";
    const auto changed = [](std::string* out, const ChangedId& id) {
      absl::StrAppend(out, id.id, " (by ", FormatChange(id.change), ")");
    };
    text += IdsLine("changed ids", table.changed_ids, table.changed, changed);
    text += IdsLine("added ids", table.added_ids, table.added, absl::AlphaNumFormatter());
    text += IdsLine("removed ids", table.removed_ids, table.removed, absl::AlphaNumFormatter());
  } else {
    text += table.after ? "  only the new model has it\n" : "  only the old model has it\n";
  }
  if (table.not_finite != 0) {
    absl::StrAppend(
        &text, "  changed or added ids that read a NaN or an infinity: ", table.not_finite, "\n");
  }
  return text.empty() ? "" : absl::StrCat("\ntable ", InQuotes(table.name), "\n", text);
}

std::string DescribeMetadata(const Metadata& before, const Metadata& after) {
  Metadata either = before;
  either.insert(after.begin(), after.end());
  std::string text;
  for (const auto& entry : either) {
    const auto value_in = [&](const Metadata& metadata) {
      const auto found = metadata.find(entry.first);
      return found != metadata.end() ? InQuotes(found->second) : "none";
    };
    text += ChangeLine(InQuotes(entry.first), value_in(before), value_in(after));
  }
  return text.empty() ? "" : "\nmetadata\n" + text;
}

std::string AsText(const ModelDiff& diff, const Model& before, const Model& after) {
  std::vector<Cells> lines = {
      {"table", "common", "changed", "added", "removed", "relative change", "max change"}};
  std::string details;
  for (const TableDiff& table : diff.tables) {
    lines.push_back({Printable(table.name), absl::StrCat(table.common), absl::StrCat(table.changed),
                     absl::StrCat(table.added), absl::StrCat(table.removed),
                     FormatChange(table.relative_change), FormatChange(table.max_change)});
    details += DescribeTable(table);
  }
  return absl::StrCat(FormatColumns(lines), details,
                      DescribeMetadata(before.metadata(), after.metadata()), "\n",
                      diff.features_changed ? "the stored features differ\n" : "",
                      diff.same() ? "the compared tables give the same values for every id\n"
                                  : "the models differ\n");
}

void AppendAsJson(std::string* out, const TableDiff& table) {
  const auto changed = [](std::string* list, const ChangedId& id) {
    absl::StrAppend(list, R"({"id": )", id.id, R"(, "change": )", JsonNumber(id.change), "}");
  };
  absl::StrAppendFormat(
      out,
      R"(  {"name": %s, "same": %s, "common": %d, "changed": %d, "added": %d, "removed": %d, )"
      R"("not_finite": %d, "relative_change": %s, "max_change": %s, "default_row_changed": %s, )"
      R"("changed_ids": [%s], "added_ids": [%s], "removed_ids": [%s], "before": %s, "after": %s})",
      PrintableJson(table.name), JsonBool(table.same()), table.common, table.changed, table.added,
      table.removed, table.not_finite, JsonNumber(table.relative_change),
      JsonNumber(table.max_change), JsonBool(table.default_row_changed),
      absl::StrJoin(table.changed_ids, ", ", changed), absl::StrJoin(table.added_ids, ", "),
      absl::StrJoin(table.removed_ids, ", "),
      table.before ? JsonTable(table.name, *table.before) : "null",
      table.after ? JsonTable(table.new_name, *table.after) : "null");
}

std::string AsJson(const ModelDiff& diff, const Model& before, const Model& after) {
  return absl::StrCat(R"({"same": )", JsonBool(diff.same()), R"(, "features_changed": )",
                      JsonBool(diff.features_changed), R"(, "metadata": {"before": )",
                      JsonMetadata(before.metadata()), R"(, "after": )",
                      JsonMetadata(after.metadata()), "}, \"tables\": [\n",
                      absl::StrJoin(diff.tables, ",\n", AppendAsJson), "\n]}\n");
}

absl::Status Run(const Arguments& arguments) {
  DiffOptions options;
  TBE_ASSIGN_OR_RETURN(options.max_ids, ParseMaxIds(arguments));
  TBE_ASSIGN_OR_RETURN(options.threads, arguments.Threads());
  TBE_ASSIGN_OR_RETURN(const auto is_selected, arguments.KeyFilter());
  TBE_ASSIGN_OR_RETURN(const Inspector before, Inspector::Open(arguments.operand(0)));
  TBE_ASSIGN_OR_RETURN(const Inspector after, Inspector::Open(arguments.operand(1)));
  if (is_selected) {
    for (const Inspector* inspector : {&before, &after}) {
      const Model model = inspector->model();
      for (const Table& table : model.tables()) {
        if (is_selected(table.name)) options.tables.push_back(table.name);
      }
    }
    if (options.tables.empty()) return InvalidArgument("--tables matches no table of either model");
  }
  options.progress = NewProgressBar();
  TBE_ASSIGN_OR_RETURN(const ModelDiff diff, Diff(before, after, options));
  options.progress = nullptr;  // This erases the bar.
  return Print((arguments.Has("json") ? AsJson : AsText)(diff, before.model(), after.model()));
}

}  // namespace

Command DiffCommand() {
  return {"diff",
          "tell what has changed between two models",
          kHelp,
          {"OLD", "NEW"},
          {"tables", "max_ids", "threads"},
          {"json"},
          Run};
}

}  // namespace tbe::cli
