#include "tests/support/tables.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <utility>

#include "absl/base/casts.h"
#include "absl/strings/str_cat.h"
#include "quant/scalar.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

struct Storage {
  Buffer rows;
  std::vector<uint32_t> array;
  std::vector<RemapSlot> slots;
};

struct BlankTable {
  Table table;
  Storage* storage;
  uint8_t* rows;
};

BlankTable NewTable(std::string name, const TableSpec& spec) {
  int stride = RowBytes(spec.format, spec.dim);
  int shift = 0;
  if (spec.placement == Placement::kPadded) stride = (stride + 15) / 16 * 16;
  if (spec.placement == Placement::kOdd) stride |= 1, shift = 1;
  if (spec.placement == Placement::kEven) stride = (stride + 3) / 4 * 4 + 2, shift = 6;
  auto storage = std::make_shared<Storage>();
  storage->rows = Must(Buffer::Allocate(shift + spec.rows * stride));
  uint8_t* rows = storage->rows.data() + shift;
  return {{std::move(name), {rows, spec.rows, spec.dim, stride, spec.format}, storage},
          storage.get(),
          rows};
}

FloatType FloatsOf(RowFormat format) {
  if (format == RowFormat::kInt8F32 || format == RowFormat::kFp32) return FloatType::kF32;
  return format == RowFormat::kBf16 ? FloatType::kBf16 : FloatType::kF16;
}

uint32_t RandomFloatBits(FloatType type, Values values, Random& random) {
  const int width = 8 * SizeOf(type);
  const int exponent_bits = type == FloatType::kF16 ? 5 : 8;
  const int mantissa_bits = width - 1 - exponent_bits;
  const int infinite = (1 << exponent_bits) - 1;
  const uint32_t mantissa_mask = (1U << mantissa_bits) - 1;
  uint32_t mantissa = random.Bits() & mantissa_mask;
  int exponent = infinite / 2 + random.Between(-6, 1);
  if (values == Values::kAnyFinite && random.OneIn(2)) {
    values = random.Pick({Values::kOrdinary, Values::kZeros, Values::kTiny, Values::kHuge});
  }
  if (values == Values::kZeros) {
    exponent = random.OneIn(8) ? infinite / 2 : 0;
    mantissa = 0;
  } else if (values == Values::kTiny) {
    exponent = random.Pick({0, 0, 1, 3});
    mantissa >>= random.Below(mantissa_bits);
  } else if (values == Values::kHuge) {
    exponent = infinite - random.Between(1, 12);
    if (random.OneIn(4)) mantissa = mantissa_mask;
  } else if (values == Values::kAnyFinite) {
    exponent = random.Between(0, infinite - 1);
  } else if (values == Values::kNonFinite && random.OneIn(12)) {
    exponent = infinite;
    if (!random.OneIn(3)) mantissa = 0;
  }
  const uint32_t sign = random.Bits() & 1;
  return sign << (width - 1) | static_cast<uint32_t>(exponent) << mantissa_bits | mantissa;
}

void FillRow(const TableSpec& spec, int stride, uint8_t* row, Random& random) {
  const bool zeros = spec.values == Values::kZeros && random.OneIn(2);
  const int mask = !zeros ? 0xFF : spec.format == RowFormat::kFp8 ? 0x80 : 0x10;
  for (int i = 0; i < stride; ++i) row[i] = random.Bits() & mask;
  if (spec.format == RowFormat::kFp8) return;
  const FloatType type = FloatsOf(spec.format);
  for (int64_t i = 0; i < (IsInteger(spec.format) ? 2 : spec.dim); ++i) {
    const uint32_t bits = RandomFloatBits(type, spec.values, random);
    std::memcpy(row + i * SizeOf(type), &bits, SizeOf(type));
  }
}

Remap RandomRemap(const TableSpec& spec, Storage& storage, Random& random) {
  const auto target = [&] {
    return random.OneIn(5) ? random.Pick<int64_t>({kNoRow, spec.rows}) : random.Below(spec.rows);
  };
  if (spec.remap == Remap::Kind::kArray) {
    storage.array.resize(3 * spec.rows);
    for (uint32_t& row : storage.array) row = target();
    return {spec.remap, 3 * spec.rows, storage.array.data()};
  }
  constexpr int kSlots = 64;
  storage.slots.assign(kSlots, {kPrunedId, 0});
  const int id_bits = random.Pick({31, 63});
  for (int filled = random.Pick({kSlots / 2, kSlots}); filled > 0; --filled) {
    auto id = static_cast<int64_t>(random.Bits() >> (64 - id_bits));
    if (spec.negative_keys && random.OneIn(2)) id = std::min(~id, kPrunedId - 1);
    uint64_t slot = HashOfId(id) % kSlots;
    while (storage.slots[slot].id != kPrunedId) slot = (slot + 1) % kSlots;
    storage.slots[slot] = {id, target()};
  }
  return {spec.remap, kSlots, storage.slots.data(),
          spec.default_row ? static_cast<uint32_t>(random.Below(spec.rows)) : kNoRow};
}

}  // namespace

float RandomFloat(Values values, Random& random) {
  return absl::bit_cast<float>(RandomFloatBits(FloatType::kF32, values, random));
}

Table RandomTable(std::string name, const TableSpec& spec, Random& random) {
  BlankTable blank = NewTable(std::move(name), spec);
  TableLayout& layout = blank.table.layout;
  for (int64_t row = 0; row < spec.rows; ++row) {
    FillRow(spec, layout.stride, blank.rows + row * layout.stride, random);
  }
  if (spec.remap != Remap::Kind::kNone) layout.remap = RandomRemap(spec, *blank.storage, random);
  return blank.table;
}

Model RandomModel(const std::vector<TableSpec>& specs, Random& random) {
  std::vector<Table> tables;
  tables.reserve(specs.size());
  for (const TableSpec& spec : specs) {
    tables.push_back(
        RandomTable(absl::StrCat("t", absl::Dec(tables.size(), absl::kZeroPad4)), spec, random));
  }
  return Must(Model::FromTables(std::move(tables)));
}

int64_t RandomId(const TableLayout& table, Random& random) {
  if (table.id_limit() == 0) return kPrunedId;
  if (table.remap.kind != Remap::Kind::kHash) {
    return random.Below(static_cast<int64_t>(table.id_limit()));
  }
  const int64_t id =
      static_cast<const RemapSlot*>(table.remap.data)[random.Below(table.remap.size)].id;
  return id == kPrunedId || random.OneIn(8) ? static_cast<int32_t>(random.Bits() << 1) : id;
}

Table ExactTable(std::string name, RowFormat format, const std::vector<ExactRow>& rows,
                 Placement placement) {
  const int dim = static_cast<int>(rows[0].stored.size());
  const BlankTable blank =
      NewTable(std::move(name), {format, dim, static_cast<int64_t>(rows.size()), placement});
  std::memset(blank.rows, 0, blank.table.layout.bytes());
  const FormatTraits traits = TraitsOf(format);
  uint8_t* to = blank.rows;
  for (const ExactRow& row : rows) {
    if (IsInteger(format)) {
      StoreFloat(FloatsOf(format), row.scale, to, 0);
      StoreFloat(FloatsOf(format), row.bias, to, 1);
    }
    for (int j = 0; j < dim; ++j) {
      const int bit = j * traits.bits;
      if (IsInteger(format)) {
        to[traits.header_bytes + bit / 8] |= static_cast<int>(row.stored[j]) << (bit % 8);
      } else {
        StoreFloat(FloatsOf(format), row.scale * row.stored[j] + row.bias, to, j);
      }
    }
    to += blank.table.layout.stride;
  }
  return blank.table;
}

Table SmallTable(std::string name, RowFormat format, Placement placement) {
  return ExactTable(std::move(name), format, {{{0, 1, 2, 15}}, {{15, 0, 3, 4}}, {{5, 15, 0, 6}}},
                    placement);
}

}  // namespace tbe::test
