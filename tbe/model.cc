#include "tbe/model.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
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

absl::Status CheckTable(const Table& table) {
  const TableLayout& layout = table.layout;
  TBE_RETURN_IF_ERROR(CheckShape(layout));
  if (table.in_memory() && layout.data == nullptr && layout.rows != 0) {
    return InvalidArgument("its rows are null");
  }
  if (!table.in_memory() && (layout.data != nullptr || table.gpu || (table.read && table.source))) {
    return InvalidArgument("its rows are in more than one place");
  }
  const Remap& remap = layout.remap;
  if (remap.kind == Remap::Kind::kNone || remap.size == 0) return absl::OkStatus();
  const int64_t alignment = remap.bytes() / remap.size;
  if (remap.data == nullptr || reinterpret_cast<uintptr_t>(remap.data) % alignment != 0) {
    return InvalidArgument("its remap is null or not aligned to ", alignment, " bytes");
  }
  return absl::OkStatus();
}

// The bytes of the character that `text` starts with. 0 if it is ASCII or not UTF-8, or if it would
// steer a terminal, break a line or turn the direction of what follows.
size_t PrintableNonAscii(absl::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0xC0 || lead >= 0xF8) return 0;
  const size_t bytes = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  uint32_t code = lead & (0x7F >> bytes);
  for (size_t i = 1; i < bytes; ++i) {
    if (i == text.size() || (text[i] & 0xC0) != 0x80) return 0;
    code = (code << 6) | (text[i] & 0x3F);
  }
  constexpr uint32_t kLeast[] = {0xA0, 0x800, 0x10000};  // below are C1 controls and overlong forms
  const auto within = [code](uint32_t first, uint32_t last) {
    return code >= first && code <= last;
  };
  const bool is_layout = within(0x2028, 0x202E) || within(0x2066, 0x2069);
  return within(kLeast[bytes - 2], 0x10FFFF) && !within(0xD800, 0xDFFF) && !is_layout ? bytes : 0;
}

// An address may turn up wherever a path or a name is expected, and mistyped too.
std::string WithoutPassword(absl::string_view text) {
  std::string safe(text);
  const size_t scheme_end = safe.find(":/");
  const size_t rest = safe.find_first_not_of(":/", scheme_end);
  if (rest == std::string::npos) return safe;
  const std::string key = "password=";
  const size_t query = absl::AsciiStrToLower(safe).find(key, rest);
  if (query != std::string::npos) safe.replace(query + key.size(), std::string::npos, "***");
  const size_t at = safe.rfind('@');
  if (at != std::string::npos && at > rest) safe.replace(rest, at - rest, "***");
  return safe;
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
  const std::string safe = WithoutPassword(name);
  name = safe;
  std::string quoted = "\"";
  while (!name.empty()) {
    const size_t bytes = PrintableNonAscii(name);
    quoted += bytes != 0 ? std::string(name.substr(0, bytes)) : absl::CEscape(name.substr(0, 1));
    name.remove_prefix(std::max<size_t>(bytes, 1));
  }
  return quoted + '"';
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
    TBE_RETURN_IF_ERROR(Within(CheckTable(tables[i]), "table ", Quoted(tables[i].name)));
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
