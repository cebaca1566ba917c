// Tables for tests, in host memory.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "tbe/model.h"
#include "tests/support/random.h"

namespace tbe::test {

// What scales, biases, float elements and weights are drawn from. All have both signs.
enum class Values : uint8_t {
  kOrdinary,
  kZeros,      // mostly signed zeros
  kTiny,       // subnormal, or nearly
  kHuge,       // near the largest finite value
  kAnyFinite,  // all of the above, and every exponent
  kNonFinite,  // ordinary, with an infinity or a NaN here and there
};

inline constexpr Values kAllValues[] = {Values::kOrdinary, Values::kZeros,     Values::kTiny,
                                        Values::kHuge,     Values::kAnyFinite, Values::kNonFinite};

float RandomFloat(Values values, Random& random);

enum class Placement : uint8_t {
  kTight,   // no padding, at an aligned address
  kPadded,  // rows aligned to 16 bytes, as FBGEMM lays them out on a GPU
  kOdd,     // an odd stride, at an odd address
  kEven,    // aligned to 2 bytes and no more
};

struct TableSpec {
  RowFormat format = RowFormat::kInt4;
  int dim = 16;
  int64_t rows = 61;
  Placement placement = Placement::kTight;
  Values values = Values::kOrdinary;
  Remap::Kind remap = Remap::Kind::kNone;

  // These two apply to a hash remap. With the first, about half of its keys are negative.
  bool negative_keys = false;
  bool default_row = false;
};

// Padding and spare bits are random too. A remap has misses, and rows that the table lacks.
Table RandomTable(std::string name, const TableSpec& spec, Random& random);

// The tables keep the order of `specs`.
Model RandomModel(const std::vector<TableSpec>& specs, Random& random);

// A valid id other than kPrunedId, if the table has one. A remap may miss it.
int64_t RandomId(const TableLayout& table, Random& random);

// A row that means `scale * stored[j] + bias`. In an integer format, `stored` are the codes. Not
// for FP8.
struct ExactRow {
  std::vector<float> stored;
  float scale = 1;
  float bias = 0;
};

Table ExactTable(std::string name, RowFormat format, const std::vector<ExactRow>& rows,
                 Placement placement = Placement::kTight);

// The table of the examples: [0, 1, 2, 15], [15, 0, 3, 4] and [5, 15, 0, 6].
Table SmallTable(std::string name = "a", RowFormat format = RowFormat::kInt4,
                 Placement placement = Placement::kTight);

}  // namespace tbe::test
