// This file checks the tables of a Model and puts them in order. Model::Load and Model::Save are in
// tbe/internal/file/.
#include "tbe/model.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "tbe/internal/convert/table_names.h"
#include "tbe/internal/file/json.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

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

// Returns a key whose byte order is the order of names by number: each run of digits is replaced by
// its length and its digits, without leading zeros.
std::string NumericSortKey(absl::string_view name) {
  std::string key;
  while (!name.empty()) {
    const size_t digits = std::min(name.find_first_not_of("0123456789"), name.size());
    if (digits == 0) {
      key += name.front();
    } else {
      const size_t zeros = std::min(name.find_first_not_of('0'), digits);
      absl::StrAppend(&key, absl::Dec(digits - zeros, absl::kZeroPad10),
                      name.substr(zeros, digits - zeros));
    }
    name.remove_prefix(std::max<size_t>(digits, 1));
  }
  return key;
}

// Returns the numbers from 0 up to `count`, ordered by `key_of`. Equal keys keep their order.
template <typename KeyOf>
std::vector<int> IndicesSortedBy(size_t count, const KeyOf& key_of) {
  std::vector<int> indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  std::sort(indices.begin(), indices.end(), [&](int a, int b) {
    return std::make_pair(key_of(a), a) < std::make_pair(key_of(b), b);
  });
  return indices;
}

}  // namespace

absl::Status CheckMetadata(const Metadata& metadata) {
  if (metadata.size() > kMaxMetadataKeys) {
    return InvalidArgument("metadata of ", metadata.size(), " keys is past the limit of ",
                           kMaxMetadataKeys);
  }
  int64_t bytes = 0;
  for (const auto& [key, value] : metadata)
    bytes += static_cast<int64_t>(key.size() + value.size());
  if (bytes > kMaxMetadataBytes) {
    return InvalidArgument("metadata of ", bytes, " bytes is past the limit of ",
                           kMaxMetadataBytes);
  }
  const auto is_text = [](const std::string& text) {
    return text.find('\0') == std::string::npos && JsonString(text).ok();
  };
  for (const auto& [key, value] : metadata) {
    if (key.empty()) return InvalidArgument("a key of the metadata is empty");
    if (is_text(key) && is_text(value)) continue;
    return InvalidArgument(is_text(key) ? "the value of " : "", "the metadata's key ", Quoted(key),
                           " is not UTF-8, or has a zero byte");
  }
  return absl::OkStatus();
}

Model::Model(Contents contents)
    : contents_(std::make_shared<const Contents>(std::move(contents))) {}

absl::StatusOr<Model> Model::FromTables(std::vector<Table> tables) {
  if (tables.empty() || tables.size() > kMaxTables) {
    return InvalidArgument("a model has 1 to ", kMaxTables, " tables, not ", tables.size());
  }
  Contents contents = {{}, std::vector<int>(tables.size())};
  contents.tables.reserve(tables.size());
  const auto name_of = [&](int i) -> absl::string_view { return tables[i].name; };
  for (const int given : IndicesSortedBy(tables.size(), name_of)) {
    Table& table = tables[given];
    if (!contents.tables.empty() && table.name == contents.tables.back().name) {
      return InvalidArgument("two tables are named ", Quoted(table.name));
    }
    TBE_RETURN_IF_ERROR(Within(CheckTable(table), "table ", Quoted(table.name)));
    contents.given_order[given] = static_cast<int>(contents.tables.size());
    contents.tables.push_back(std::move(table));
  }
  return Model(std::move(contents));
}

absl::StatusOr<Model> Model::WithTables(std::vector<Table> tables) const {
  // For each index in tables(), this has that table's place in the given order.
  std::vector<int> places(given_order().size());
  for (size_t i = 0; i < places.size(); ++i) places[given_order()[i]] = static_cast<int>(i);
  std::vector<int> keys;
  for (const Table& table : tables) {
    const std::optional<int> index = Find(table.name);
    if (!index) return InvalidArgument("the model has no table ", Quoted(table.name));
    keys.push_back(places[*index]);
  }
  std::vector<Table> ordered;
  for (const int i : IndicesSortedBy(keys.size(), [&](int at) { return keys[at]; })) {
    ordered.push_back(std::move(tables[i]));
  }
  TBE_ASSIGN_OR_RETURN(Model model, FromTables(std::move(ordered)));
  if (!metadata().empty()) {
    model = Model({model.contents_->tables, model.contents_->given_order, {}, metadata()});
  }
  const auto has_tables = [&](const Feature& feature) {
    return model.Find(feature.table) &&
           (feature.position_weights.empty() || model.Find(feature.position_weights));
  };
  if (features().empty() || !std::all_of(features().begin(), features().end(), has_tables)) {
    return model;
  }
  return model.WithFeatures(contents_->features);
}

absl::StatusOr<Model> Model::WithFeatures(std::vector<Feature> features) const {
  if (!features.empty()) TBE_RETURN_IF_ERROR(Plan::Create(*this, features).status());
  return Model({contents_->tables, contents_->given_order, std::move(features), metadata()});
}

absl::StatusOr<Model> Model::WithMetadata(Metadata metadata) const {
  TBE_RETURN_IF_ERROR(CheckMetadata(metadata));
  return Model(
      {contents_->tables, contents_->given_order, contents_->features, std::move(metadata)});
}

std::optional<int> Model::Find(absl::string_view name) const {
  const absl::Span<const Table> all = tables();
  const Table* found =
      std::lower_bound(all.begin(), all.end(), name,
                       [](const Table& table, absl::string_view key) { return table.name < key; });
  if (found == all.end() || found->name != name) return std::nullopt;
  return static_cast<int>(found - all.begin());
}

std::vector<std::string> Model::OrderInDoubt() const {
  if (!features().empty()) return {};
  std::vector<int> order = contents_->given_order;
  if (std::is_sorted(order.begin(), order.end())) {
    std::vector<std::string> keys;
    for (const Table& table : tables()) keys.push_back(NumericSortKey(table.name));
    order = IndicesSortedBy(keys.size(), [&](int i) -> absl::string_view { return keys[i]; });
  }
  std::vector<std::string> names;
  if (std::is_sorted(order.begin(), order.end())) return names;
  for (const int i : order) names.push_back(tables()[i].name);
  return names;
}

absl::Status Model::CheckDefaultOrder() const {
  const std::vector<std::string> names = OrderInDoubt();
  if (names.empty()) return absl::OkStatus();
  const bool by_number = std::is_sorted(given_order().begin(), given_order().end());
  const auto quote = [](std::string* out, const std::string& name) { *out += Quoted(name); };
  return InvalidArgument(
      "the lookup must name its features, because their default order, byte order of the tables' "
      "names, differs from ",
      by_number ? "the order by number" : "the order in which the tables were given",
      ". For that order, pass features=[", absl::StrJoin(names, ", ", quote), "]");
}

absl::StatusOr<std::vector<std::optional<int>>> Model::Match(
    absl::Span<const std::string> names) const {
  return CatchExceptions([&] {
    std::vector<std::string> own;
    for (const Table& table : tables()) own.push_back(table.name);
    return MatchTableNames(names, own);
  });
}

}  // namespace tbe
