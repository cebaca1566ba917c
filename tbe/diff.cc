// This file compares two models. For each table, it walks over the ids of the old version and finds
// their rows in the new one, and then walks over the new version for the ids that were added. The
// ids are gathered in batches, whose rows are read and then compared on several threads.
#include "tbe/diff.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "absl/base/attributes.h"
#include "quant/float_env.h"
#include "tbe/executor.h"
#include "tbe/internal/convert/table_names.h"
#include "tbe/internal/inspect/least.h"
#include "tbe/internal/inspect/paused_model.h"
#include "tbe/internal/inspect/table_reading.h"
#include "tbe/internal/rows/write_lock.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Each id of a batch takes about this much memory beside its two rows.
constexpr int64_t kBookkeepingBytesPerId = 64;

// A thread compares about this many values at a time.
constexpr int64_t kValuesPerPiece = 1 << 16;

// Sums has what the comparison of some rows adds to the totals of their table.
struct Sums {
  double old_squares = 0;
  double difference_squares = 0;
  int64_t not_finite = 0;
};

// A RowComparer compares rows of two tables. One thread at a time may use it.
class RowComparer {
 public:
  RowComparer(const TableLayout& before, const TableLayout& after)
      : before_(before), after_(after), old_values_(before.dim), new_values_(after.dim) {}

  // Returns the ChangedId::change of an id with these rows, or 0 if they have the same values. An
  // id that was added has no old row. The caller must hold a ScopedIeeeFloats.
  ABSL_ATTRIBUTE_NOINLINE double Compare(const uint8_t* old_row, const uint8_t* new_row) {
    DecodeRow(after_, new_row, new_values_.data());
    double change = kInfinity;
    if (old_row != nullptr && before_.dim == after_.dim) {
      const bool has_same_bytes =
          before_.format == after_.format && std::memcmp(old_row, new_row, after_.row_bytes()) == 0;
      if (!has_same_bytes) DecodeRow(before_, old_row, old_values_.data());
      change = CompareValues(has_same_bytes ? new_values_ : old_values_);
    }
    const auto is_finite = [](float value) { return std::isfinite(value); };
    if (change != 0 && !std::all_of(new_values_.begin(), new_values_.end(), is_finite)) {
      ++sums_.not_finite;
    }
    return change;
  }

  const Sums& sums() const { return sums_; }

 private:
  double CompareValues(const std::vector<float>& old_values) {
    double change = 0;
    for (size_t i = 0; i < old_values.size(); ++i) {
      const double old_value = old_values[i];
      const double new_value = new_values_[i];
      const double difference = std::fabs(new_value - old_value);
      if (std::isfinite(difference)) {
        change = std::max(change, difference);
        sums_.old_squares += old_value * old_value;
        sums_.difference_squares += difference * difference;
      } else if (old_value != new_value && !(std::isnan(old_value) && std::isnan(new_value))) {
        change = kInfinity;
      }
    }
    return change;
  }

  const TableLayout& before_;
  const TableLayout& after_;
  std::vector<float> old_values_;
  std::vector<float> new_values_;
  Sums sums_;
};

struct ChangedMore {
  bool operator()(const ChangedId& a, const ChangedId& b) const {
    return a.change != b.change ? a.change > b.change : a.id < b.id;
  }
};

// A Job has what the comparisons of all the tables share.
struct Job {
  const DiffOptions& options;
  std::shared_ptr<Executor> threads = nullptr;

  // These count the bytes of the old model's rows: those of the finished tables, and all of them.
  int64_t done_bytes = 0;
  int64_t total_bytes = 0;

  void ReportProgress(int64_t bytes_of_this_table) const {
    if (options.progress && total_bytes != 0) {
      options.progress(done_bytes + bytes_of_this_table, total_bytes);
    }
  }
};

// A TableComparison works out the counts, sizes and lists of one TableDiff. A table that a model
// lacks is passed as one with no rows. The arguments must outlive it.
class TableComparison {
 public:
  TableComparison(const Table& before, const Table& after, const Job& job)
      : before_(before),
        after_(after),
        job_(job),
        batch_size_(std::max<int64_t>(
            kMaxBatchBytes / (kBookkeepingBytesPerId + before.layout.stride + after.layout.stride),
            1)),
        old_rows_(before),
        new_rows_(after),
        changed_ids_(job.options.max_ids),
        added_ids_(job.options.max_ids),
        removed_ids_(job.options.max_ids) {}

  absl::StatusOr<TableDiff> Run() && {
    TBE_RETURN_IF_ERROR(ForEachId(before_.layout, [&](int64_t id, uint32_t old_row) {
      const uint32_t new_row = FindRow(after_.layout, id);
      ++(new_row != kNoRow ? diff_.common : diff_.removed);
      if (new_row != kNoRow) return AddToBatch(id, old_row, new_row);
      removed_ids_.Add(id);
      return absl::OkStatus();
    }));
    TBE_RETURN_IF_ERROR(ForEachId(after_.layout, [&](int64_t id, uint32_t new_row) {
      if (FindRow(before_.layout, id) != kNoRow) return absl::OkStatus();
      ++diff_.added;
      added_ids_.Add(id);
      return AddToBatch(id, kNoRow, new_row);
    }));
    TBE_RETURN_IF_ERROR(CompareBatch());
    TBE_ASSIGN_OR_RETURN(diff_.default_row_changed, DefaultRowsDiffer());

    if (diff_.changed != 0 && before_.layout.dim != after_.layout.dim) {
      diff_.relative_change = kInfinity;
    } else if (sums_.difference_squares != 0) {
      diff_.relative_change = sums_.old_squares != 0
                                  ? std::sqrt(sums_.difference_squares / sums_.old_squares)
                                  : kInfinity;
    }
    diff_.not_finite = sums_.not_finite;
    diff_.changed_ids = std::move(changed_ids_).Take();
    diff_.added_ids = std::move(added_ids_).Take();
    diff_.removed_ids = std::move(removed_ids_).Take();
    return std::move(diff_);
  }

 private:
  absl::Status AddToBatch(int64_t id, uint32_t old_row, uint32_t new_row) {
    ids_.push_back(id);
    old_numbers_.push_back(old_row);
    new_numbers_.push_back(new_row);
    return static_cast<int64_t>(ids_.size()) < batch_size_ ? absl::OkStatus() : CompareBatch();
  }

  // Each piece has sums of its own, which are then added in order. That keeps the rounding of the
  // totals independent of the count of threads.
  absl::Status CompareBatch() {
    TBE_RETURN_IF_ERROR(old_rows_.Read(old_numbers_));
    TBE_RETURN_IF_ERROR(new_rows_.Read(new_numbers_));
    const auto count = static_cast<int64_t>(ids_.size());
    const int64_t step = kValuesPerPiece / std::max(after_.layout.dim, 1);
    const int64_t pieces = (count + step - 1) / step;
    std::vector<Sums> sums(pieces);
    std::vector<double> changes(count);
    TBE_RETURN_IF_ERROR(ForEachPiece(*job_.threads, pieces, [&](int64_t piece, int) {
      const ScopedIeeeFloats ieee;
      RowComparer comparer(before_.layout, after_.layout);
      for (int64_t i = piece * step; i < std::min(count, (piece + 1) * step); ++i) {
        changes[i] = comparer.Compare(old_rows_.row(i), new_rows_.row(i));
      }
      sums[piece] = comparer.sums();
      return absl::OkStatus();
    }));

    for (const Sums& of_piece : sums) {
      sums_.old_squares += of_piece.old_squares;
      sums_.difference_squares += of_piece.difference_squares;
      sums_.not_finite += of_piece.not_finite;
    }
    for (int64_t i = 0; i < count; ++i) {
      if (changes[i] == 0 || old_numbers_[i] == kNoRow) continue;
      ++diff_.changed;
      diff_.max_change = std::max(diff_.max_change, changes[i]);
      changed_ids_.Add({ids_[i], changes[i]});
    }
    ids_.clear();
    old_numbers_.clear();
    new_numbers_.clear();
    const TableLayout& old_layout = before_.layout;
    job_.ReportProgress(std::min(diff_.common + diff_.removed, old_layout.rows) *
                        old_layout.stride);
    return absl::OkStatus();
  }

  absl::StatusOr<bool> DefaultRowsDiffer() {
    const uint32_t old_row = before_.layout.remap.default_row;
    const uint32_t new_row = after_.layout.remap.default_row;
    if (old_row == kNoRow || new_row == kNoRow) return old_row != new_row;
    TBE_RETURN_IF_ERROR(old_rows_.Read({old_row}));
    TBE_RETURN_IF_ERROR(new_rows_.Read({new_row}));
    const ScopedIeeeFloats ieee;
    RowComparer comparer(before_.layout, after_.layout);
    return comparer.Compare(old_rows_.row(0), new_rows_.row(0)) != 0;
  }

  const Table& before_;
  const Table& after_;
  const Job& job_;
  const int64_t batch_size_;

  // These hold the batch. The first three have an entry for each of its ids.
  std::vector<int64_t> ids_;
  std::vector<uint32_t> old_numbers_;
  std::vector<uint32_t> new_numbers_;
  RowReader old_rows_;
  RowReader new_rows_;

  TableDiff diff_;
  Sums sums_;
  Least<ChangedId, ChangedMore> changed_ids_;
  Least<int64_t> added_ids_;
  Least<int64_t> removed_ids_;
};

// A TablePair points to the two versions of a table. One is null if that model lacks the table.
struct TablePair {
  const Table* before;
  const Table* after;

  const std::string& name() const { return (before != nullptr ? before : after)->name; }
  const std::string& new_name() const { return (after != nullptr ? after : before)->name; }
};

std::vector<std::string> NamesOf(const Model& model) {
  std::vector<std::string> names;
  for (const Table& table : model.tables()) names.push_back(table.name);
  return names;
}

// Pairs the tables as a swap would. Where a swap would refuse the names as ambiguous, only equal
// names are paired, so that the diff can show what the two models hold.
std::vector<TablePair> PairTables(const Model& before, const Model& after) {
  const auto matches = MatchTableNames(NamesOf(after), NamesOf(before));
  std::vector<TablePair> pairs;
  for (const Table& table : before.tables()) pairs.push_back({&table, nullptr});
  for (size_t i = 0; i < after.tables().size(); ++i) {
    const Table& table = after.tables()[i];
    if (const std::optional<int> match = matches.ok() ? (*matches)[i] : before.Find(table.name)) {
      pairs[*match].after = &table;
    } else {
      pairs.push_back({nullptr, &table});
    }
  }
  std::sort(pairs.begin(), pairs.end(),
            [](const TablePair& a, const TablePair& b) { return a.name() < b.name(); });
  return pairs;
}

absl::StatusOr<std::vector<TablePair>> ChooseTables(const Model& before, const Model& after,
                                                    const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (before.Find(name) || after.Find(name)) continue;
    return InvalidArgument("neither model has a table ", Quoted(name));
  }
  const std::set<std::string> wanted(names.begin(), names.end());
  std::vector<TablePair> chosen;
  for (const TablePair& pair : PairTables(before, after)) {
    if (wanted.empty() || wanted.count(pair.name()) != 0 || wanted.count(pair.new_name()) != 0) {
      chosen.push_back(pair);
    }
  }
  return chosen;
}

std::optional<TableLayout> WithoutPointers(const Table* table) {
  if (table == nullptr) return std::nullopt;
  TableLayout layout = table->layout;
  layout.data = nullptr;
  layout.remap.data = nullptr;
  return layout;
}

absl::StatusOr<Table> ReadableOrEmpty(const PausedModel& paused, const Table* table) {
  return table != nullptr ? paused.OnHost(*table) : Table();
}

absl::StatusOr<TableDiff> DiffTable(const PausedModel& before, const PausedModel& after,
                                    const TablePair& pair, Job& job) {
  TBE_ASSIGN_OR_RETURN(const Table old_table, ReadableOrEmpty(before, pair.before));
  TBE_ASSIGN_OR_RETURN(const Table new_table, ReadableOrEmpty(after, pair.after));
  TBE_ASSIGN_OR_RETURN(TableDiff diff, TableComparison(old_table, new_table, job).Run());
  diff.name = pair.name();
  diff.new_name = pair.new_name();
  diff.before = WithoutPointers(pair.before);
  diff.after = WithoutPointers(pair.after);
  if (!diff.before || !diff.after) diff.default_row_changed = false;
  if (diff.before) job.done_bytes += diff.before->bytes();
  job.ReportProgress(0);
  return diff;
}

// Returns whether the new model stores other features than the old one. A table that has another
// name in the new model does not count as a difference.
bool FeaturesDiffer(const Model& before, const Model& after) {
  std::map<std::string, std::string> old_names;
  for (const TablePair& pair : PairTables(before, after)) old_names[pair.new_name()] = pair.name();
  std::vector<Feature> renamed(after.features().begin(), after.features().end());
  for (Feature& feature : renamed) {
    feature.table = old_names[feature.table];
    if (!feature.position_weights.empty()) {
      feature.position_weights = old_names[feature.position_weights];
    }
  }
  return before.features() != absl::MakeConstSpan(renamed);
}

absl::StatusOr<ModelDiff> DiffModels(const PausedModel& before, const PausedModel& after,
                                     const DiffOptions& options) {
  if (options.max_ids < 0) return InvalidArgument("max_ids is ", options.max_ids, ", below 0");
  TBE_ASSIGN_OR_RETURN(const std::vector<TablePair> pairs,
                       ChooseTables(before.model(), after.model(), options.tables));
  Job job = {options};
  std::vector<Table> tables;
  for (const TablePair& pair : pairs) {
    if (pair.before != nullptr) job.total_bytes += tables.emplace_back(*pair.before).layout.bytes();
    if (pair.after != nullptr) tables.push_back(*pair.after);
  }
  TBE_ASSIGN_OR_RETURN(job.threads, NewThreadPool(options.threads));

  const ReadLocks unchanging(tables);
  ModelDiff diff;
  diff.features_changed = FeaturesDiffer(before.model(), after.model());
  for (const TablePair& pair : pairs) {
    TBE_ASSIGN_OR_RETURN(diff.tables.emplace_back(), DiffTable(before, after, pair, job));
  }
  return diff;
}

}  // namespace

bool TableDiff::same() const {
  return before && after && before->dim == after->dim && before->id_limit() == after->id_limit() &&
         added == 0 && removed == 0 && changed == 0 && !default_row_changed;
}

bool ModelDiff::same() const {
  const auto is_same = [](const TableDiff& table) { return table.same(); };
  return !features_changed && std::all_of(tables.begin(), tables.end(), is_same);
}

absl::StatusOr<ModelDiff> Diff(const Inspector& before, const Inspector& after,
                               const DiffOptions& options) {
  return CatchExceptions([&]() -> absl::StatusOr<ModelDiff> {
    TBE_ASSIGN_OR_RETURN(const PausedModel old_model, PausedModel::Of(before));
    TBE_ASSIGN_OR_RETURN(const PausedModel new_model, PausedModel::Of(after));
    return DiffModels(old_model, new_model, options);
  });
}

}  // namespace tbe
