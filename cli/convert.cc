// This file implements `tbe quantize` and `tbe import`.
#include "tbe/file/convert.h"

#include <algorithm>
#include <iostream>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "cli/commands.h"
#include "cli/features.h"
#include "cli/terminal.h"
#include "tbe/internal/convert/budget.h"
#include "tbe/internal/file/address.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

constexpr char kQuantizeHelp[] =
    R"(usage: tbe quantize IN MODEL --format=FORMAT|--budget=BYTES [flags]

Quantizes each 2-D F64, F32, F16 or BF16 tensor of IN into a table of MODEL, named by its key.
IN is a safetensors file, the .json index of several, or a directory that holds either or the
safetensors shards of torch.distributed.checkpoint.

  --format=FORMAT   %s.
                    By table: --format=int4,users=int8
  --budget=BYTES    choose the formats that give the least error in a file of this size, such as 2G.
                    --format may still fix some, as in --format=users=int8
  --requests=FILE   with --budget, weigh the error by what these requests read. The file is a
                    request of `tbe lookup`, for the model's features
  --method=METHOD   minmax (default): the bytes of FBGEMM and PyTorch
                    search: less error in int2, int4 and int8, and slower
)";

constexpr char kImportHelp[] =
    R"(usage: tbe import IN MODEL --from=pytorch|torchrec --format=FORMAT [flags]

Copies rows that are already quantized from IN to MODEL, without losing a bit.
IN is a safetensors file, the .json index of several, or a directory that holds either.

  --from=pytorch    each 2-D U8 tensor holds rows of embedding_bag_{byte,4bit,2bit}_prepack
  --from=torchrec   a quantized state dict, fused or split; the tables keep their names
  --format=FORMAT   what the rows are: int2, int4 or int8; from TorchRec also fp8, fp16 or fp32.
                    By table: --format=int4,users=int8
  --dim=N           needed where padding leaves the dim open. By table: --dim=64,users=128
                    From pytorch, int8 rows of N + 4 bytes end in an fp16 scale and bias
)";

constexpr char kCommonFlagsHelp[] = R"(  --tables=REGEX    take only the keys that contain a match
  --shards=N        fail unless IN has N shards. Nothing else shows that the last one is missing
                    from a distributed checkpoint
  --short_names     name TorchRec's MODULE.embedding_bags.NAME.weight just NAME
  --rename=OLD=NEW  give a table another name. The flags below and --format use the new names
  --managed_collisions
                    make keyed tables of TorchRec's tables with managed collisions
  --metadata=KEY=VALUE
                    store this beside the checkpoint's own metadata. Repeat it for more keys
  --remaps=FILE     for pruned tables, a safetensors file with an integer tensor named as each:
                    [ids] gives each id's row or -1, and [pairs, 2] gives an id and its row
  --default_rows=a=0,b=7
                    the row that each of these keyed tables gives for a key that it lacks
  --features=a,b,a  store features that sum these tables, which lookups then have by default
  --features_file=F store the features of this file instead, with their options
  --threads=N       default: one for each usable core
  --force           replace MODEL even if it is another kind of file, such as a checkpoint
)";

// Returns "one of int2, int4, ...", with every format that the library has.
std::string FormatChoices() {
  const auto name = [](std::string* out, RowFormat format) { *out += TraitsOf(format).name; };
  return "one of " + absl::StrJoin(kRowFormats, ", ", name);
}

// Parses a flag whose items are each VALUE or TABLE=VALUE.
template <typename T>
absl::StatusOr<ByTable<T>> ParseByTable(const Arguments& arguments, const std::string& flag,
                                        std::optional<T> (*parse)(std::string_view),
                                        absl::string_view expected) {
  ByTable<T> setting;
  for (const std::string& item : arguments.List(flag)) {
    const size_t equals = item.rfind('=');
    const bool is_named = equals != std::string::npos;
    const std::string text = is_named ? item.substr(equals + 1) : item;
    const std::optional<T> value = parse(text);
    if (!value) {
      return WrongCall(absl::StrCat("--", flag, " must be ", expected, ", not ", Quoted(text)));
    }
    if (is_named ? !setting.named.emplace(item.substr(0, equals), *value).second
                 : std::exchange(setting.others, value).has_value()) {
      return WrongCall(absl::StrCat("--", flag, " is given twice, as ", Quoted(item), " too"));
    }
  }
  return setting;
}

std::optional<int> ParseDim(std::string_view text) {
  int dim = 0;
  if (absl::SimpleAtoi(std::string(text), &dim) && dim >= 1 && dim <= kMaxDim) return dim;
  return std::nullopt;
}

std::optional<int64_t> ParseRow(std::string_view text) {
  int64_t row = 0;
  if (absl::SimpleAtoi(std::string(text), &row) && row >= 0) return row;
  return std::nullopt;
}

absl::StatusOr<std::map<std::string, int64_t>> ParseDefaultRows(const Arguments& arguments) {
  TBE_ASSIGN_OR_RETURN(const ByTable<int64_t> rows,
                       ParseByTable(arguments, "default_rows", ParseRow, "the number of a row"));
  if (rows.others) return WrongCall("--default_rows must name each table, as in users=0");
  return rows.named;
}

// Splits each item of a flag at its first "=". `form` shows what an item should look like.
absl::StatusOr<std::map<std::string, std::string>> ParsePairs(const std::vector<std::string>& items,
                                                              absl::string_view flag,
                                                              absl::string_view form) {
  std::map<std::string, std::string> pairs;
  for (const std::string& item : items) {
    const size_t equals = item.find('=');
    if (equals == 0 || equals == std::string::npos) {
      return WrongCall(absl::StrCat("--", flag, " must be ", form, ", not ", Quoted(item)));
    }
    if (!pairs.emplace(item.substr(0, equals), item.substr(equals + 1)).second) {
      return WrongCall(
          absl::StrCat("--", flag, " is given twice for ", Quoted(item.substr(0, equals))));
    }
  }
  return pairs;
}

absl::StatusOr<int64_t> ParseShards(const Arguments& arguments) {
  if (!arguments.Has("shards")) return 0;
  TBE_ASSIGN_OR_RETURN(const std::string text, arguments.Text("shards"));
  int64_t shards = 0;
  if (absl::SimpleAtoi(text, &shards) && shards >= 1) return shards;
  return WrongCall("--shards must be a count of files, from 1 on");
}

// Returns the path that a flag gives, or an empty string if the flag is missing.
absl::StatusOr<std::string> ParsePath(const Arguments& arguments, const std::string& flag) {
  TBE_ASSIGN_OR_RETURN(std::string path, arguments.Text(flag, ""));
  if (IsAddress(path))
    return WrongCall(absl::StrCat("--", flag, " must be a file, not an address"));
  return path;
}

absl::Status ParseCommonFlags(const Arguments& arguments, ConvertOptions& options) {
  TBE_RETURN_IF_ERROR(arguments.CheckFiles());
  const std::string formats = FormatChoices();
  if (!arguments.Has("format") && !arguments.Has("budget"))
    return WrongCall("--format must be " + formats);
  TBE_ASSIGN_OR_RETURN(options.format, ParseByTable(arguments, "format", ParseRowFormat, formats));
  TBE_ASSIGN_OR_RETURN(options.remaps, ParsePath(arguments, "remaps"));
  TBE_ASSIGN_OR_RETURN(options.shards, ParseShards(arguments));
  TBE_ASSIGN_OR_RETURN(options.rename, ParsePairs(arguments.List("rename"), "rename", "OLD=NEW"));
  TBE_ASSIGN_OR_RETURN(options.metadata,
                       ParsePairs(arguments.All("metadata"), "metadata", "KEY=VALUE"));
  options.short_names = arguments.Has("short_names");
  options.managed_collisions = arguments.Has("managed_collisions");
  TBE_ASSIGN_OR_RETURN(options.threads, arguments.Threads());
  options.force = arguments.Has("force");
  TBE_ASSIGN_OR_RETURN(options.select, arguments.KeyFilter());
  TBE_ASSIGN_OR_RETURN(options.default_rows, ParseDefaultRows(arguments));
  TBE_ASSIGN_OR_RETURN(const FeatureFlags features,
                       FeatureFlags::Parse(arguments, arguments.operand(1)));
  options.features = features.ToStore();
  return absl::OkStatus();
}

// Lists the tensors that were left out. A language model has hundreds, so only the first few are
// named for each cause.
void PrintLeftOut(const std::vector<LeftOutTensor>& tensors) {
  constexpr int kNamed = 3;
  std::map<std::string, int> counts;
  for (const LeftOutTensor& tensor : tensors) {
    if (++counts[tensor.cause] > kNamed) continue;
    std::cout << "left out " << Quoted(tensor.key) << ": " << tensor.reason << "\n";
  }
  for (const auto& [cause, count] : counts) {
    if (count > kNamed) std::cout << "left out " << count - kNamed << " more: " << cause << "\n";
  }
}

std::string FormatError(double error) { return absl::StrFormat("%.4g", error); }

void PrintReport(const ConvertReport& report, bool with_errors) {
  const auto any_table = [&](auto holds) {
    return std::any_of(report.tables.begin(), report.tables.end(), holds);
  };
  const bool with_parts = any_table([](const ConvertedTable& table) { return table.parts > 1; });
  const bool with_requests =
      any_table([](const ConvertedTable& table) { return table.requested_error.has_value(); });
  if (report.shards > 1) std::cout << "read " << report.shards << " shards\n";
  PrintLeftOut(report.left_out);
  std::vector<Cells> lines = {TableHeadings({"before", "after"})};
  if (with_errors) lines[0].insert(lines[0].end(), {"relative error", "worst row", "its error"});
  if (with_requests) lines[0].emplace_back("error in requests");
  if (with_parts) lines[0].emplace_back("parts");
  int64_t before = 0;
  int64_t after = 0;
  for (const ConvertedTable& table : report.tables) {
    const int64_t bytes = table.layout.bytes() + table.layout.remap.bytes();
    before += table.input_bytes;
    after += bytes;
    Cells& cells = lines.emplace_back(
        TableCells(table.name, table.layout, {FormatBytes(table.input_bytes), FormatBytes(bytes)}));
    if (with_errors) {
      const QuantizationError& error = table.error;
      cells.insert(cells.end(), {FormatError(error.relative()),
                                 error.worst_row < 0 ? "none" : absl::StrCat(error.worst_row),
                                 FormatError(error.worst_row_error)});
    }
    if (with_requests) {
      cells.push_back(table.requested_error ? FormatError(*table.requested_error) : "none");
    }
    if (with_parts) cells.push_back(absl::StrCat(table.parts));
  }
  if (report.tables.size() > 1) {
    lines.push_back({"total", "", "", "", "", FormatBytes(before), FormatBytes(after)});
  }
  std::cout << FormatColumns(lines);
}

// Calls `convert`, which is QuantizeCheckpoint or ImportCheckpoint, and prints its report.
template <typename Function, typename Options>
absl::Status Convert(Function convert, const Arguments& arguments, Options options,
                     bool with_errors) {
  options.progress = NewProgressBar();
  TBE_ASSIGN_OR_RETURN(const ConvertReport report,
                       convert(arguments.operand(0), arguments.operand(1), options));
  options.progress = nullptr;  // This erases the bar.
  PrintReport(report, with_errors);
  if (arguments.Has("budget")) {
    std::cout << "the file has " << report.file_bytes << " bytes, of a budget of "
              << **arguments.Bytes("budget") << "\n";
  }
  for (const std::string& note : report.notes) std::cout << "note: " << note << "\n";
  return absl::OkStatus();
}

absl::Status Quantize(const Arguments& arguments) {
  QuantizeFileOptions options;
  TBE_RETURN_IF_ERROR(ParseCommonFlags(arguments, options));
  TBE_ASSIGN_OR_RETURN(
      options.method,
      arguments.Choice<QuantizeMethod>(
          "method", {{"minmax", QuantizeMethod::kMinMax}, {"search", QuantizeMethod::kSearch}},
          "minmax"));
  TBE_ASSIGN_OR_RETURN(options.budget, arguments.Bytes("budget"));
  TBE_ASSIGN_OR_RETURN(options.requests, ParsePath(arguments, "requests"));
  if (const absl::Status status = CheckBudgetOptions(options); !status.ok()) {
    return WrongCall(status.message());
  }
  return Convert(QuantizeCheckpoint, arguments, options, /*with_errors=*/true);
}

absl::Status Import(const Arguments& arguments) {
  ImportOptions options;
  TBE_ASSIGN_OR_RETURN(options.from,
                       arguments.Choice<Producer>("from", {{"pytorch", Producer::kPyTorch},
                                                           {"torchrec", Producer::kTorchRec}}));
  TBE_RETURN_IF_ERROR(ParseCommonFlags(arguments, options));
  TBE_ASSIGN_OR_RETURN(
      options.dim, ParseByTable(arguments, "dim", ParseDim, absl::StrCat("from 1 to ", kMaxDim)));
  return Convert(ImportCheckpoint, arguments, options, /*with_errors=*/false);
}

}  // namespace

Command QuantizeCommand() {
  return {"quantize",
          "make a model of a float checkpoint",
          absl::StrFormat(kQuantizeHelp, FormatChoices()) + kCommonFlagsHelp + kFeaturesFileHelp,
          {"IN", "MODEL"},
          {"format", "tables", "method", "remaps", "default_rows", "features", "features_file",
           "threads", "shards", "rename", "metadata", "budget", "requests"},
          {"force", "short_names", "managed_collisions"},
          Quantize};
}

Command ImportCommand() {
  return {"import",
          "make a model of rows that PyTorch or TorchRec has quantized",
          absl::StrCat(kImportHelp, kCommonFlagsHelp, kFeaturesFileHelp),
          {"IN", "MODEL"},
          {"from", "format", "dim", "tables", "remaps", "default_rows", "features", "features_file",
           "threads", "shards", "rename", "metadata"},
          {"force", "short_names", "managed_collisions"},
          Import};
}

}  // namespace tbe::cli
