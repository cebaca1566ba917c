#include "tbe/model.h"

#include <algorithm>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

absl::Status CheckRemapShape(const Remap& remap) {
  constexpr int64_t kMaxRemapSize = int64_t{1} << 40;
  if (remap.kind == Remap::Kind::kNone) return absl::OkStatus();
  if (remap.kind != Remap::Kind::kArray && remap.kind != Remap::Kind::kHash) {
    return InvalidArgument("unknown kind of remap");
  }
  if (remap.size < 0 || remap.size > kMaxRemapSize) {
    return InvalidArgument("a remap of ", remap.size, " entries is outside 0 to ", kMaxRemapSize);
  }
  if (remap.kind == Remap::Kind::kHash &&
      (remap.size == 0 || (remap.size & (remap.size - 1)) != 0)) {
    return InvalidArgument("a hash remap has ", remap.size, " slots, which is no power of two");
  }
  return absl::OkStatus();
}

absl::Status CheckLayout(const TableLayout& layout) {
  TBE_RETURN_IF_ERROR(CheckShape(layout));
  if (layout.data == nullptr && layout.rows != 0) return InvalidArgument("its rows are null");
  const Remap& remap = layout.remap;
  if (remap.kind == Remap::Kind::kNone || remap.size == 0) return absl::OkStatus();
  const int64_t alignment = remap.bytes() / remap.size;
  if (remap.data == nullptr || reinterpret_cast<uintptr_t>(remap.data) % alignment != 0) {
    return InvalidArgument("its remap is null or not aligned to ", alignment, " bytes");
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status CheckShape(const TableLayout& layout) {
  constexpr int kMaxStride = 1 << 24;
  if (TraitsOf(layout.format).bits == 0) {
    return InvalidArgument("unknown row format ", static_cast<int>(layout.format));
  }
  if (layout.dim < 1 || layout.dim > kMaxDim) {
    return InvalidArgument("dim ", layout.dim, " is outside 1 to ", kMaxDim);
  }
  if (layout.rows < 0 || layout.rows > kMaxRows) {
    return InvalidArgument("a row count of ", layout.rows, " is outside 0 to ", kMaxRows);
  }
  if (layout.stride < layout.row_bytes() || layout.stride > kMaxStride) {
    return InvalidArgument("a stride of ", layout.stride, " bytes is outside ", layout.row_bytes(),
                           " (one ", TraitsOf(layout.format).name, " row of dim ", layout.dim,
                           ") to ", kMaxStride);
  }
  return CheckRemapShape(layout.remap);
}

std::string Quoted(absl::string_view name) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(name), "\"");
}

Model::Model(std::vector<Table> tables)
    : tables_(std::make_shared<const std::vector<Table>>(std::move(tables))) {}

absl::StatusOr<Model> Model::FromTables(std::vector<Table> tables) {
  if (tables.empty() || tables.size() > kMaxTables) {
    return InvalidArgument("a model has 1 to ", kMaxTables, " tables, not ", tables.size());
  }
  std::sort(tables.begin(), tables.end(),
            [](const Table& a, const Table& b) { return a.name < b.name; });
  for (size_t i = 0; i < tables.size(); ++i) {
    if (i > 0 && tables[i].name == tables[i - 1].name) {
      return InvalidArgument("two tables are named ", Quoted(tables[i].name));
    }
    TBE_RETURN_IF_ERROR(Within(CheckLayout(tables[i].layout), "table ", Quoted(tables[i].name)));
  }
  return Model(std::move(tables));
}

std::optional<int> Model::Find(absl::string_view name) const {
  const auto found =
      std::lower_bound(tables_->begin(), tables_->end(), name,
                       [](const Table& table, absl::string_view key) { return table.name < key; });
  if (found == tables_->end() || found->name != name) return std::nullopt;
  return static_cast<int>(found - tables_->begin());
}

}  // namespace tbe
