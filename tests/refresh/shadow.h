// What an engine ought to serve after swaps and updates, worked out the slow and plain way.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gtest/gtest.h"
#include "tbe/file/quantize_table.h"
#include "tbe/update.h"
#include "tests/support/batch.h"
#include "tests/support/guarded_buffer.h"

namespace tbe::test {

// Keeps copies of the rows. Each key of a keyed table gets a row of its own, and so does its
// default row.
class Shadow {
 public:
  // Takes the tables of `model`, which is in host memory, and keeps the rest.
  void Swap(const Model& model);

  // The batch must be one that an engine accepts.
  void Update(absl::Span<const RowChange> batch);

  // Later changes leave it as it is.
  Model model() const;

  // Every id of the table. For a keyed one, every key that it has or once had.
  Ints IdsOf(const std::string& table) const;
  Ints KeysOf(const std::string& table) const;

  // Whether `model`, in host memory, has these tables, the same row for each id, and the same
  // default rows.
  testing::AssertionResult Matches(const Model& model) const;

 private:
  struct Contents {
    TableLayout layout;  // its pointers are stale
    std::vector<uint32_t> array;
    std::map<int64_t, Bytes> rows;  // by key or by row number. Empty for an erased key
    Bytes default_row;              // This is empty if the table has none.
    std::set<int64_t> keys_of_default_row;
    mutable std::optional<Table> built;
  };

  Table Build(const std::string& name, const Contents& contents) const;

  std::map<std::string, Contents> tables_;
};

std::vector<float> RandomFloats(int64_t count, Random& random);

// Random rows that the library has allocated, so that they can be updated.
Table QuantizedTable(std::string name, int64_t rows, int dim, QuantizeOptions options,
                     Random& random);

// A batch of changes to the tables of a model, with random rows. It owns what its changes point to.
class Changes {
 public:
  Changes(Model model, Random& random) : model_(std::move(model)), random_(random) {}
  Changes(const Changes&) = delete;
  Changes& operator=(const Changes&) = delete;

  Changes& Floats(const std::string& table, Ints ids);
  Changes& Packed(const std::string& table, Ints ids);
  Changes& Erase(const std::string& table, Ints ids);

  // One of the first two.
  Changes& Put(const std::string& table, Ints ids);

  // Of the latest Floats.
  std::vector<float>& floats() { return floats_.back(); }

  std::vector<RowChange> batch;

 private:
  const TableLayout& LayoutOf(const std::string& table) const;

  Model model_;
  Random& random_;
  std::deque<Ints> ids_;
  std::deque<std::vector<float>> floats_;
  std::vector<Table> packed_;
};

}  // namespace tbe::test
