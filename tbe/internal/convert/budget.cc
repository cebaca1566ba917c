#include "tbe/internal/convert/budget.h"

#include <algorithm>
#include <set>
#include <utility>

#include "quant/census.h"
#include "tbe/cancel.h"
#include "tbe/executor.h"
#include "tbe/internal/convert/knapsack.h"
#include "tbe/internal/convert/row_usage.h"
#include "tbe/internal/convert/tensor_quantizer.h"
#include "tbe/internal/file/model_writer.h"
#include "tbe/internal/util/parallel.h"
#include "tbe/status_macros.h"

namespace tbe {
namespace {

// A Trial says what one format does to the rows of a table, or to some of them.
struct Trial {
  void Add(const Trial& other) {
    refusal.Update(other.refusal);
    all.Add(other.all);
    requested.Add(other.requested);
    census.Add(other.census);
  }

  RowFormat format;
  int64_t bytes;              // This is the size of all the table's rows.
  absl::Status refusal = {};  // If the format cannot hold the rows, this says why.
  QuantizationError all = {};
  QuantizationError requested = {};  // Here each row counts with its UsedRow::weight.
  RowCensus census = {};
};
using Trials = std::vector<Trial>;

// Adds `floats`, which begin with row `first`, to a trial. `packed` is scratch memory.
absl::Status Try(const FloatRows& floats, int64_t first, const std::vector<UsedRow>& used,
                 QuantizeMethod method, std::vector<uint8_t>& packed, Trial& trial) {
  const RowEncoding encoding = {trial.format, method};
  packed.resize(std::max<size_t>(packed.size(), floats.rows * RowBytes(trial.format, floats.dim)));
  TBE_RETURN_IF_ERROR(
      QuantizePiece(floats, encoding, packed.data(), first, &trial.all, trial.census));
  auto next = std::partition_point(used.begin(), used.end(),
                                   [&](const UsedRow& each) { return each.row < first; });
  for (; next != used.end() && next->row < first + floats.rows; ++next) {
    QuantizationError error;
    RowCensus counted_already;
    TBE_RETURN_IF_ERROR(QuantizePiece(floats.Slice(next->row - first, 1), encoding, packed.data(),
                                      next->row, &error, counted_already));
    trial.requested.Add({next->weight * error.squared_error, next->weight * error.squared_norm});
  }
  return absl::OkStatus();
}

// Runs all the trials of one table in one pass over its rows, and drops those whose format cannot
// hold the table. If that leaves none, it returns the refusal of the largest.
absl::Status RunTrials(const CheckpointTensor& tensor, const std::vector<UsedRow>& used,
                       QuantizeMethod method, Executor& executor, Trials& trials) {
  // The pieces' results are added in order, so that the choice does not depend on the thread count.
  // The limit on their count bounds the memory for those results.
  constexpr int64_t kMostPieces = 1 << 12;
  const int64_t rows = tensor.shape[0];
  const int64_t step = std::max(RowsPerPiece(tensor.shape[1] * int64_t{sizeof(float)}),
                                (rows + kMostPieces - 1) / kMostPieces);
  std::vector<Trials> pieces((rows + step - 1) / step, trials);
  const auto run_piece = [&](int64_t piece, int) {
    std::vector<uint8_t> packed;
    int64_t underflows = 0;
    const auto take = [&](int64_t first, const FloatRows& floats) {
      for (Trial& trial : pieces[piece]) {
        if (trial.refusal.ok()) trial.refusal = Try(floats, first, used, method, packed, trial);
      }
      return CheckCancelled();
    };
    const int64_t first = piece * step;
    return ReadFloatRows(tensor, first, std::min(step, rows - first), underflows, take);
  };
  TBE_RETURN_IF_ERROR(ForEachPiece(executor, static_cast<int64_t>(pieces.size()), run_piece));
  for (size_t i = 0; i < trials.size(); ++i) {
    for (const Trials& piece : pieces) trials[i].Add(piece[i]);
    trials[i].refusal.Update(CheckTableSurvives(trials[i].format, trials[i].census));
  }
  const absl::Status refusal = trials.back().refusal;
  const auto is_refused = [](const Trial& trial) { return !trial.refusal.ok(); };
  trials.erase(std::remove_if(trials.begin(), trials.end(), is_refused), trials.end());
  return trials.empty() ? refusal : absl::OkStatus();
}

// A Fitter holds the state of one call of FitBudget. Its vectors follow Model::tables().
class Fitter {
 public:
  Fitter(const Model& model, const QuantizeFileOptions& options)
      : model_(model), options_(options), budget_(*options.budget) {}

  absl::StatusOr<FittedModel> Fit(const Conversion& conversion) {
    ListTrials();
    TBE_RETURN_IF_ERROR(CheckSmallestFits("in its smallest formats"));
    usage_.tables.resize(trials_.size());
    if (has_requests()) {
      TBE_ASSIGN_OR_RETURN(usage_, RowUsage::Read(options_.requests, model_));
    }
    TBE_RETURN_IF_ERROR(Measure(conversion));
    TBE_RETURN_IF_ERROR(CheckSmallestFits("in the smallest formats that can hold its values"));
    TBE_ASSIGN_OR_RETURN(const std::vector<int> chosen, Choose());
    TBE_ASSIGN_OR_RETURN(const Model model, ModelOf(chosen));
    FittedModel fitted = {model};
    for (size_t t = 0; has_requests() && t < trials_.size(); ++t) {
      std::optional<double>& error = fitted.requested_errors.emplace_back();
      if (!usage_.tables[t].empty()) {
        error = trials_[t][chosen[t]].requested.relative();
      } else if (!FixedFormat(model_.tables()[t].name)) {
        fitted.notes.push_back(absl::StrCat("the requests read no row of table ",
                                            Quoted(model_.tables()[t].name),
                                            ", so its error has counted for little"));
      }
    }
    return fitted;
  }

 private:
  bool has_requests() const { return !options_.requests.empty(); }

  // Returns the format of a table for which the budget has no choice.
  std::optional<RowFormat> FixedFormat(const std::string& table) const {
    if (const std::optional<RowFormat> format = options_.format.For(table)) return format;
    if (position_weights_.count(table) != 0) return RowFormat::kFp32;
    return std::nullopt;
  }

  // Lists the formats that each table may have, from the smallest on.
  void ListTrials() {
    for (const Feature& feature : model_.features()) {
      if (!feature.position_weights.empty()) position_weights_.insert(feature.position_weights);
    }
    for (const Table& table : model_.tables()) {
      const std::optional<RowFormat> fixed = FixedFormat(table.name);
      Trials& trials = trials_.emplace_back();
      for (const RowFormat format : kRowFormats) {
        if (fixed && format != *fixed) continue;
        trials.push_back({format, table.layout.rows * RowBytes(format, table.layout.dim)});
      }
      std::stable_sort(trials.begin(), trials.end(),
                       [](const Trial& a, const Trial& b) { return a.bytes < b.bytes; });
    }
  }

  // These take the index of the chosen trial of each table.
  int64_t RowBytesOf(const std::vector<int>& chosen) const {
    int64_t bytes = 0;
    for (size_t t = 0; t < trials_.size(); ++t) bytes += trials_[t][chosen[t]].bytes;
    return bytes;
  }

  absl::StatusOr<Model> ModelOf(const std::vector<int>& chosen) const {
    std::vector<Table> tables(model_.tables().begin(), model_.tables().end());
    for (size_t t = 0; t < tables.size(); ++t) {
      TableLayout& layout = tables[t].layout;
      layout.format = trials_[t][chosen[t]].format;
      layout.stride = layout.row_bytes();
    }
    return model_.WithTables(std::move(tables));
  }

  absl::StatusOr<int64_t> FileBytesOf(const std::vector<int>& chosen) const {
    TBE_ASSIGN_OR_RETURN(const Model model, ModelOf(chosen));
    return ModelFileBytes(model);
  }

  std::vector<int> Smallest() const { return std::vector<int>(trials_.size()); }

  absl::Status CheckSmallestFits(absl::string_view formats) const {
    TBE_ASSIGN_OR_RETURN(const int64_t bytes, FileBytesOf(Smallest()));
    if (bytes <= budget_) return absl::OkStatus();
    return InvalidArgument("the budget is ", budget_, " bytes, but the model needs ", bytes, " ",
                           formats);
  }

  absl::Status Measure(const Conversion& conversion) {
    TBE_ASSIGN_OR_RETURN(const auto pool, NewThreadPool(options_.threads));
    const int64_t spare = budget_ - RowBytesOf(Smallest());
    for (size_t t = 0; t < trials_.size(); ++t) {
      Trials& trials = trials_[t];
      const size_t listed = trials.size();
      while (trials.back().bytes - trials.front().bytes > spare) trials.pop_back();
      if (listed == 1 && usage_.tables[t].empty()) continue;
      const std::string& name = model_.tables()[t].name;
      const bool is_limited = trials.size() < listed;
      const absl::Status status =
          RunTrials(conversion.TensorOf(name), usage_.tables[t], options_.method, *pool, trials);
      TBE_RETURN_IF_ERROR(
          Within(status, "table ", Quoted(name),
                 is_limited && trials.empty() ? ", in the largest format within the budget" : ""));
    }
    return absl::OkStatus();
  }

  // Returns the error that the choice is to minimize. With requests, each table also counts as if
  // one more id had read a row of it at random, so that none is left without any weight.
  double ErrorOf(size_t table, const Trial& trial) const {
    if (!has_requests() || trial.bytes == 0) return trial.all.squared_error;
    const auto rows = static_cast<double>(model_.tables()[table].layout.rows);
    return trial.requested.squared_error + usage_.weight_of_an_id * trial.all.squared_error / rows;
  }

  // The size of the file's header depends a little on the formats. So this first gives the rows the
  // whole budget, and lowers their limit until the file fits. For a few rounds it lowers it by less
  // than the excess, as the next choice may have a shorter header.
  absl::StatusOr<std::vector<int>> Choose() const {
    constexpr int kCarefulRounds = 16;
    constexpr int64_t kVaryingBytesOfATable = 256;
    std::vector<std::vector<Option>> options(trials_.size());
    for (size_t t = 0; t < trials_.size(); ++t) {
      for (const Trial& trial : trials_[t]) options[t].push_back({trial.bytes, ErrorOf(t, trial)});
    }
    const int64_t least = RowBytesOf(Smallest());
    for (int64_t limit = budget_, round = 0; limit >= least; ++round) {
      TBE_ASSIGN_OR_RETURN(std::vector<int> chosen, ChooseOptions(options, limit));
      TBE_ASSIGN_OR_RETURN(const int64_t bytes, FileBytesOf(chosen));
      if (bytes <= budget_) return chosen;
      const int64_t varying =
          round < kCarefulRounds ? kVaryingBytesOfATable * static_cast<int64_t>(trials_.size()) : 0;
      limit = RowBytesOf(chosen) - std::max<int64_t>(bytes - budget_ - varying, 1);
    }
    return Smallest();
  }

  const Model& model_;
  const QuantizeFileOptions& options_;
  const int64_t budget_;
  std::set<std::string> position_weights_;
  std::vector<Trials> trials_;
  RowUsage usage_;
};

}  // namespace

absl::Status CheckBudgetOptions(const QuantizeFileOptions& options) {
  if (!options.budget && !options.requests.empty())
    return InvalidArgument("--requests needs --budget");
  if (!options.budget || !options.format.others) return absl::OkStatus();
  return InvalidArgument("with --budget, --format may only name tables, as in users=int8");
}

absl::StatusOr<FittedModel> FitBudget(const Model& model, const Conversion& conversion,
                                      const QuantizeFileOptions& options) {
  return Fitter(model, options).Fit(conversion);
}

}  // namespace tbe
