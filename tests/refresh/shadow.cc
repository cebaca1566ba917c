#include "tests/refresh/shadow.h"

#include <memory>
#include <utility>

#include "tbe/remap.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

Bytes RowAt(const TableLayout& table, uint32_t row) {
  return row == kNoRow ? Bytes() : Bytes(table.row(row), table.row(row) + table.row_bytes());
}

Ints KeysIn(const TableLayout& table) {
  Ints keys;
  for (int64_t i = 0; i < table.remap.size; ++i) {
    const int64_t id = static_cast<const RemapSlot*>(table.remap.data)[i].id;
    if (FindRow(table, id) != kNoRow) keys.push_back(id);
  }
  return keys;
}

bool IsKeyed(const TableLayout& table) { return table.remap.kind == Remap::Kind::kHash; }

}  // namespace

void Shadow::Swap(const Model& model) {
  for (const Table& table : model.tables()) {
    const TableLayout& layout = table.layout;
    Contents& contents = tables_[table.name];
    if (IsKeyed(layout) && IsKeyed(contents.layout)) {
      for (auto& [key, row] : contents.rows) row.clear();
    } else {
      contents.rows.clear();
    }
    contents.layout = layout;
    contents.built.reset();
    contents.default_row = RowAt(layout, layout.remap.default_row);
    contents.keys_of_default_row.clear();
    if (IsKeyed(layout)) {
      for (const int64_t key : KeysIn(layout)) {
        const uint32_t row = FindRow(layout, key);
        contents.rows[key] = RowAt(layout, row);
        if (row == layout.remap.default_row) contents.keys_of_default_row.insert(key);
      }
      continue;
    }
    for (uint32_t row = 0; row < layout.rows; ++row) contents.rows[row] = RowAt(layout, row);
    const auto* array = static_cast<const uint32_t*>(layout.remap.data);
    contents.array.assign(array, array + layout.remap.size);
  }
}

void Shadow::Update(absl::Span<const RowChange> batch) {
  for (const RowChange& change : batch) {
    Contents& contents = tables_.at(change.table);
    contents.built.reset();
    Table rows = {"", contents.layout};
    rows.layout.data = static_cast<const uint8_t*>(change.packed.data);
    rows.layout.stride = rows.layout.row_bytes();
    if (change.kind == RowChange::Kind::kFloats) {
      rows = Must(QuantizeTable("", change.floats, {contents.layout.format, change.method, 0, 1}));
    }
    const bool through_array = contents.layout.remap.kind == Remap::Kind::kArray;
    for (int64_t i = 0; i < change.ids.size; ++i) {
      const int64_t id = change.ids[i];
      const Bytes row = change.kind == RowChange::Kind::kErase ? Bytes() : RowAt(rows.layout, i);
      contents.rows[through_array ? contents.array.at(id) : id] = row;
      if (!row.empty() && contents.keys_of_default_row == std::set<int64_t>{id}) {
        contents.default_row = row;
      } else {
        contents.keys_of_default_row.erase(id);
      }
    }
  }
}

Table Shadow::Build(const std::string& name, const Contents& contents) const {
  const auto owned =
      std::make_shared<std::pair<Bytes, std::vector<uint32_t>>>(Bytes(), contents.array);
  auto& [bytes, array] = *owned;
  for (const auto& [id, row] : contents.rows) bytes.insert(bytes.end(), row.begin(), row.end());
  bytes.insert(bytes.end(), contents.default_row.begin(), contents.default_row.end());
  TableLayout layout = contents.layout;
  layout.data = bytes.data();
  layout.stride = layout.row_bytes();
  layout.rows = static_cast<int64_t>(bytes.size()) / layout.stride;
  layout.remap.data = array.data();
  if (!IsKeyed(layout)) return {name, layout, owned};
  layout.remap = {};
  Ints pairs = {kPrunedId, kPrunedId};  // This pair is ignored, but the list must not be empty.
  int64_t row = 0;
  for (const int64_t key : KeysOf(name)) pairs.insert(pairs.end(), {key, row++});
  const Table keyed = Must(WithHashRemap({name, layout, owned}, pairs));
  return contents.default_row.empty() ? keyed : Must(WithDefaultRow(keyed, row));
}

Model Shadow::model() const {
  std::vector<Table> tables;
  for (const auto& [name, contents] : tables_) {
    if (!contents.built) contents.built = Build(name, contents);
    tables.push_back(*contents.built);
  }
  return Must(Model::FromTables(std::move(tables)));
}

Ints Shadow::IdsOf(const std::string& table) const {
  const Contents& contents = tables_.at(table);
  Ints ids;
  if (IsKeyed(contents.layout)) {
    for (const auto& [key, row] : contents.rows) ids.push_back(key);
  } else {
    for (uint64_t id = 0; id < contents.layout.id_limit(); ++id) {
      ids.push_back(static_cast<int64_t>(id));
    }
  }
  return ids;
}

Ints Shadow::KeysOf(const std::string& table) const {
  Ints keys;
  for (const auto& [key, row] : tables_.at(table).rows) {
    if (!row.empty()) keys.push_back(key);
  }
  return keys;
}

testing::AssertionResult Shadow::Matches(const Model& model) const {
  const Model own = this->model();
  if (model.tables().size() != own.tables().size()) {
    return testing::AssertionFailure() << "it has " << model.tables().size() << " tables";
  }
  for (size_t i = 0; i < own.tables().size(); ++i) {
    const std::string& name = own.tables()[i].name;
    const TableLayout& expected = own.tables()[i].layout;
    const TableLayout& actual = model.tables()[i].layout;
    if (model.tables()[i].name != name || actual.format != expected.format ||
        actual.dim != expected.dim || actual.id_limit() != expected.id_limit() ||
        (IsKeyed(actual) && KeysIn(actual).size() != KeysIn(expected).size())) {
      return testing::AssertionFailure() << "table " << name << " has another shape or other keys";
    }
    if (RowAt(actual, actual.remap.default_row) != RowAt(expected, expected.remap.default_row)) {
      return testing::AssertionFailure() << "the default row of table " << name << " differs";
    }
    for (const int64_t id : IdsOf(name)) {
      if (RowAt(actual, FindRow(actual, id)) != RowAt(expected, FindRow(expected, id))) {
        return testing::AssertionFailure() << "id " << id << " of table " << name << " differs";
      }
    }
  }
  return testing::AssertionSuccess();
}

std::vector<float> RandomFloats(int64_t count, Random& random) {
  std::vector<float> values(count);
  for (float& value : values) value = random.Signed();
  return values;
}

Table QuantizedTable(std::string name, int64_t rows, int dim, QuantizeOptions options,
                     Random& random) {
  options.threads = 1;
  const std::vector<float> values = RandomFloats(rows * dim, random);
  return Must(QuantizeTable(std::move(name), {values.data(), rows, dim}, options));
}

const TableLayout& Changes::LayoutOf(const std::string& table) const {
  return model_.tables()[model_.Find(table).value()].layout;
}

Changes& Changes::Floats(const std::string& table, Ints ids) {
  const IndexSpan span = ids_.emplace_back(std::move(ids));
  const int dim = LayoutOf(table).dim;
  floats_.push_back(RandomFloats(span.size * dim, random_));
  batch.push_back(RowChange::Floats(table, span, {floats().data(), span.size, dim}));
  return *this;
}

Changes& Changes::Packed(const std::string& table, Ints ids) {
  const IndexSpan span = ids_.emplace_back(std::move(ids));
  const TableLayout& layout = LayoutOf(table);
  packed_.push_back(QuantizedTable(table, span.size, layout.dim, {layout.format}, random_));
  batch.push_back(RowChange::Packed(
      table, span, {packed_.back().layout.data, span.size, layout.dim, layout.format}));
  return *this;
}

Changes& Changes::Erase(const std::string& table, Ints ids) {
  batch.push_back(RowChange::Erase(table, ids_.emplace_back(std::move(ids))));
  return *this;
}

Changes& Changes::Put(const std::string& table, Ints ids) {
  return random_.OneIn(2) ? Floats(table, std::move(ids)) : Packed(table, std::move(ids));
}

}  // namespace tbe::test
