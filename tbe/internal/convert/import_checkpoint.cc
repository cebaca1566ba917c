// This file implements ImportCheckpoint. It finds the tables among the tensors, works out each
// one's dim and padding, and rearranges the rows into tbe's layout.
#include <algorithm>
#include <cstring>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "tbe/file/check_packed.h"
#include "tbe/file/convert.h"
#include "tbe/internal/convert/conversion.h"
#include "tbe/internal/convert/table_names.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// TorchRec pads rows with zeros to a multiple of this, unless it is given another `row_alignment`.
constexpr int kTorchRecAlignment = 16;

// A PackedTable holds the tensors of one table. In TorchRec's fused form, each row of `weight` has
// its own scale and bias. In its split form, they are in `scales` and `biases`.
struct PackedTable {
  const CheckpointTensor* weight;
  const CheckpointTensor* scales = nullptr;
  const CheckpointTensor* biases = nullptr;
  std::string name = {};
};

// A Field is a range of bytes that each row of the table takes from the same row of a tensor.
struct Field {
  const CheckpointTensor* tensor;
  int64_t from;
  int to;
  int bytes;
};

bool IsByteMatrix(const TensorInfo& tensor) {
  return tensor.dtype == "U8" && tensor.shape.size() == 2;
}

std::vector<PackedTable> FindPyTorchTables(const Checkpoint& file, Conversion& conversion) {
  std::vector<PackedTable> tables;
  for (const auto& [key, tensor] : file.tensors) {
    if (!IsByteMatrix(tensor) || tensor.shape[1] <= TraitsOf(RowFormat::kInt4).header_bytes) {
      conversion.LeaveOut(tensor, "not packed rows");
    } else if (conversion.Selects(tensor)) {
      tables.push_back({&tensor});
    }
  }
  return tables;
}

std::vector<PackedTable> FindTorchRecTables(const Checkpoint& file, const ImportOptions& options,
                                            Conversion& conversion) {
  std::vector<PackedTable> tables;
  std::set<const CheckpointTensor*> taken;
  for (const auto& [key, tensor] : file.tensors) {
    // A weight's key sorts before those of its scales and biases, so these are marked by now.
    if (taken.count(&tensor) != 0) continue;
    if (!TorchRecKey::Parse(key)) {
      conversion.LeaveOut(tensor, "not the weight of an embedding table");
    } else if (tensor.shape.size() == 2 && tensor.shape[1] == 0) {
      conversion.LeaveOut(tensor, "no columns");
    } else if (!IsByteMatrix(tensor) && (tensor.shape.size() != 2 || !options.select)) {
      conversion.LeaveOut(tensor, "not packed rows");
    } else if (conversion.Selects(tensor)) {
      tables.push_back({&tensor, file.Find(key + "_qscale"), file.Find(key + "_qbias")});
      taken.insert({tables.back().scales, tables.back().biases});
    }
  }
  return tables;
}

// Returns the length of each of the first rows, without the zero bytes at its end. These lengths
// show how the rows are padded. Rows that are too wide for any table give no lengths.
absl::StatusOr<std::vector<int64_t>> TrimmedLengths(const CheckpointTensor& weight) {
  constexpr int64_t kRowsToRead = 64;
  const int64_t width = weight.shape[1];
  std::vector<int64_t> lengths;
  if (width > 2 * RowBytes(RowFormat::kFp32, kMaxDim)) return lengths;
  const auto measure = [&](int64_t, int64_t count, const uint8_t* rows) {
    for (int64_t i = 0; i < count; ++i) {
      const absl::string_view row(reinterpret_cast<const char*>(rows) + i * width, width);
      lengths.push_back(row.find_last_not_of('\0') + 1);
    }
    return absl::OkStatus();
  };
  TBE_RETURN_IF_ERROR(weight.ReadRows(0, std::min(weight.shape[0], kRowsToRead), measure));
  return lengths;
}

// Refuses TorchRec's rows in an import from PyTorch. If they are padded, they would pass every
// other check, and then be looked up as zeros.
absl::Status CheckNotFromTorchRec(const Checkpoint& file, const CheckpointTensor& weight,
                                  RowFormat format) {
  if (!TorchRecKey::Parse(weight.name)) return absl::OkStatus();
  TBE_ASSIGN_OR_RETURN(const std::vector<int64_t> lengths, TrimmedLengths(weight));
  const int64_t width = weight.shape[1];
  // PyTorch's rows end in their header, which is zero only if the whole row is.
  const bool is_padded = width % kTorchRecAlignment == 0 && width <= kMaxDim && !lengths.empty() &&
                         lengths[0] != 0 && lengths[0] <= width - TraitsOf(format).header_bytes;
  if (!is_padded && file.Find(weight.name + "_qscale") == nullptr) return absl::OkStatus();
  return InvalidArgument("its rows are TorchRec's: import them with --from=torchrec");
}

absl::Status CheckSplitForm(const PackedTable& table, RowFormat format) {
  if (!IsInteger(format)) {
    return InvalidArgument("it has scales or biases, which ", TraitsOf(format).name, " rows lack");
  }
  const int64_t rows = table.weight->shape[0];
  for (const auto& [tensor, suffix] :
       {std::pair(table.scales, "_qscale"), std::pair(table.biases, "_qbias")}) {
    if (tensor == nullptr) {
      return InvalidArgument("there is no ", Quoted(table.weight->name + suffix));
    }
    const bool is_bytes = tensor->dtype == "U8";
    if ((!is_bytes && tensor->dtype != "F16") ||
        tensor->shape != std::vector<int64_t>{rows, is_bytes ? 2 : 1}) {
      return InvalidArgument(Quoted(tensor->name), " is ", tensor->Describe(), ", not F16 [", rows,
                             ", 1] or U8 [", rows, ", 2]");
    }
  }
  return absl::OkStatus();
}

// Returns the greatest alignment to which TorchRec's fused rows may have been padded.
absl::StatusOr<int> PossibleAlignment(const CheckpointTensor& weight, RowFormat format,
                                      std::optional<int> dim) {
  constexpr int kRowsForProof = 16;  // A few rows may end in a zero byte by chance.
  const int64_t width = weight.shape[1];
  TBE_ASSIGN_OR_RETURN(const std::vector<int64_t> lengths, TrimmedLengths(weight));
  const int64_t longest = lengths.empty() ? 0 : *std::max_element(lengths.begin(), lengths.end());
  // If the rows end exactly where the given dim says, that dim is right, whatever the padding.
  if (dim >= 1 && dim <= kMaxDim && longest == RowBytes(format, *dim)) return width;
  // The default alignment is always possible. A smaller one is suspected only if the first rows
  // all end in a zero byte.
  const int alignment = static_cast<int>(std::gcd(width, kTorchRecAlignment));
  if (alignment == kTorchRecAlignment || width > RowBytes(RowFormat::kFp32, kMaxDim)) {
    return alignment;
  }
  // A constant row proves nothing, because it has only zeros after its header in any case.
  const auto varies = [](int64_t bytes) { return bytes > TraitsOf(RowFormat::kInt8).header_bytes; };
  const int64_t suspects = std::count_if(lengths.begin(), lengths.end(), varies);
  return longest < width && suspects >= kRowsForProof ? alignment : 1;
}

// Returns the dim of rows that are `width` bytes apart, may be padded to `alignment`, and have
// `other_bytes` besides their elements. Both producers fill whole bytes with elements. A dim that
// is `given` is checked, and it is required if several are possible.
absl::StatusOr<int64_t> FindDim(RowFormat format, int64_t width, int other_bytes, int alignment,
                                std::optional<int> given) {
  const FormatTraits traits = TraitsOf(format);
  const std::string rows = absl::StrCat(traits.name, " rows of ", width, " bytes");
  const int64_t bits = (std::min<int64_t>(width, INT32_MAX) - other_bytes) * 8;
  const int64_t most = bits / traits.bits;
  if (most < 1 || bits % traits.bits != 0) return InvalidArgument("there are no ", rows);
  const int64_t step = std::max(8 / traits.bits, 1);
  const int64_t least = std::clamp(most - alignment * 8 / traits.bits + step, step, most);
  const std::string dims =
      least == most ? absl::StrCat("dim ", most) : absl::StrCat("a dim from ", least, " to ", most);
  if (!given) {
    if (least == most) return most;
    return InvalidArgument("its dim is ambiguous: ", rows, " may be padded, and have ", dims,
                           ". Give it with --dim");
  }
  // An odd dim leaves spare bits, which only padded rows can have.
  const int64_t least_given = least == most ? most : least - step + 1;
  if (*given >= least_given && *given <= most) return *given;
  return InvalidArgument("its dim is given as ", *given, ", but ", rows, " have ", dims);
}

// Puts `count` rows, from row `first` on, together from their fields, and checks them.
absl::Status Assemble(const TableLayout& layout, const std::vector<Field>& fields, int64_t first,
                      int64_t count, uint8_t* out) {
  for (const Field& field : fields) {
    const int64_t width = field.tensor->bytes / layout.rows;
    TBE_RETURN_IF_ERROR(
        field.tensor->ReadRows(first, count, [&](int64_t row, int64_t rows, const uint8_t* from) {
          for (int64_t i = 0; i < rows; ++i) {
            std::memcpy(out + (row - first + i) * layout.stride + field.to,
                        from + i * width + field.from, field.bytes);
          }
          return absl::OkStatus();
        }));
  }
  return CheckPackedRows({out, count, layout.dim, layout.stride, layout.format}, first);
}

// Returns tbe's format for rows of `width` bytes that the producer has in `format`.
absl::StatusOr<RowFormat> StoredFormat(Producer from, RowFormat format, int64_t width,
                                       std::optional<int> dim) {
  if (from == Producer::kPyTorch) {
    // PyTorch's 8-bit rows end in an fp32 scale and bias. Some exporters write them in fp16
    // instead.
    const bool ends_in_halves = dim && width - TraitsOf(RowFormat::kInt8).header_bytes == *dim;
    if (format == RowFormat::kInt8 && !ends_in_halves) return RowFormat::kInt8F32;
    if (IsInteger(format)) return format;
    return InvalidArgument("PyTorch packs int8, int4 and int2 rows, not ", TraitsOf(format).name);
  }
  if (format != RowFormat::kInt8F32) return format;
  return InvalidArgument("TorchRec has no int8_f32 rows: its 8-bit rows are int8");
}

absl::Status AddTable(const Checkpoint& file, const PackedTable& table,
                      const ImportOptions& options, Conversion& conversion) {
  if (!IsByteMatrix(*table.weight)) {
    return InvalidArgument("it is ", table.weight->Describe(),
                           ", not packed rows. Quantize it, or leave it out with --tables");
  }
  if (table.weight->IsCutByColumns()) {
    return InvalidArgument(
        "it is cut by columns, and each part of a packed row has a scale of its own. Quantize the "
        "floats instead");
  }
  const int64_t width = table.weight->shape[1];
  const std::optional<int> given_dim = options.dim.For(table.name);
  TBE_ASSIGN_OR_RETURN(RowFormat format, conversion.FormatOf(table.name));
  TBE_ASSIGN_OR_RETURN(format, StoredFormat(options.from, format, width, given_dim));
  if (options.from == Producer::kPyTorch) {
    TBE_RETURN_IF_ERROR(CheckNotFromTorchRec(file, *table.weight, format));
  }
  const bool is_split = table.scales != nullptr || table.biases != nullptr;
  if (is_split) TBE_RETURN_IF_ERROR(CheckSplitForm(table, format));
  const int header = TraitsOf(format).header_bytes;
  int alignment = 1;
  if (options.from == Producer::kTorchRec && !is_split) {
    TBE_ASSIGN_OR_RETURN(alignment, PossibleAlignment(*table.weight, format, given_dim));
  }
  TBE_ASSIGN_OR_RETURN(const int64_t dim,
                       FindDim(format, width, is_split ? 0 : header, alignment, given_dim));
  TBE_ASSIGN_OR_RETURN(const TableLayout layout, Conversion::LayoutOf(*table.weight, format, dim));

  const int codes = layout.row_bytes() - header;
  int64_t input_bytes = table.weight->bytes;
  std::vector<Field> fields = {{table.weight, 0, 0, layout.row_bytes()}};
  if (options.from == Producer::kPyTorch) {
    fields = {{table.weight, codes, 0, header}, {table.weight, 0, header, codes}};
  } else if (is_split) {
    fields = {{table.scales, 0, 0, 2}, {table.biases, 0, 2, 2}, {table.weight, 0, header, codes}};
    input_bytes = layout.bytes();
  }
  conversion.Add(table.name, layout, input_bytes, [=](int64_t first, int64_t count, uint8_t* out) {
    return Assemble(layout, fields, first, count, out);
  });
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<ConvertReport> ImportCheckpoint(const std::string& input, const std::string& output,
                                               const ImportOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<ConvertReport> {
    TBE_ASSIGN_OR_RETURN(Conversion conversion, Conversion::Open(input, output, options));
    const Checkpoint& checkpoint = conversion.checkpoint();
    const bool is_torchrec = options.from == Producer::kTorchRec;
    std::vector<PackedTable> tables = is_torchrec
                                          ? FindTorchRecTables(checkpoint, options, conversion)
                                          : FindPyTorchTables(checkpoint, conversion);
    std::vector<const CheckpointTensor*> weights;
    weights.reserve(tables.size());
    for (const PackedTable& table : tables) weights.push_back(table.weight);
    TBE_ASSIGN_OR_RETURN(
        const std::vector<std::string> names,
        conversion.NameTables(weights, is_torchrec || options.short_names, IsByteMatrix));
    for (size_t i = 0; i < tables.size(); ++i) tables[i].name = names[i];
    TBE_RETURN_IF_ERROR(conversion.CheckNames(options.dim.named, "dim"));
    for (const PackedTable& table : tables) {
      TBE_RETURN_IF_ERROR(
          Within(AddTable(checkpoint, table, options, conversion), "table ", Quoted(table.name)));
    }
    TBE_ASSIGN_OR_RETURN(const Model model, conversion.MakeModel());
    return conversion.Write(model);
  });
}

}  // namespace tbe
