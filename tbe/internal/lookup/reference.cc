#include "tbe/internal/lookup/reference.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "absl/base/attributes.h"
#include "quant/float_env.h"
#include "quant/scalar.h"
#include "tbe/internal/lookup/summation.h"
#include "tbe/internal/lookup/validate.h"
#include "tbe/status_macros.h"

namespace tbe::reference {
namespace {

// A Term is what one id of a request comes to.
struct Term {
  const uint8_t* row = nullptr;  // It is null for a row of zeros.
  float weight = 1;
  bool is_left_out = false;
};
using Terms = absl::Span<const Term>;

float ValueOf(RowFormat format, const Term& term, int column) {
  return term.row == nullptr ? 0.0F : DecodeElement(format, term.row, column);
}

float SumRun(RowFormat format, Terms run, int column) {
  float sum = 0;
  float biases = 0;
  for (const Term& term : run) {
    if (term.row == nullptr) continue;
    const float stored = LoadStored(format, term.row, column);
    if (IsInteger(format)) {
      const RowHeader header = LoadHeader(format, term.row);
      sum = std::fma(term.weight * header.scale, stored, sum);
      biases = std::fma(term.weight, header.bias, biases);
    } else {
      sum = std::fma(term.weight, stored, sum);
    }
  }
  return IsInteger(format) ? sum + biases : sum;
}

float Sum(RowFormat format, Terms terms, int column) {
  if (terms.size() <= kRunLength) return SumRun(format, terms, column);
  size_t child = kRunLength;
  while (child * kTreeFanOut < terms.size()) child *= kTreeFanOut;
  float sum = Sum(format, terms.first(child), column);
  for (size_t at = child; at < terms.size(); at += child) {
    sum += Sum(format, terms.subspan(at, child), column);
  }
  return sum;
}

float Max(RowFormat format, Terms terms, int column) {
  std::optional<float> most;
  for (const Term& term : terms) {
    if (term.is_left_out) continue;
    const float value = ValueOf(format, term, column);
    if (std::isnan(value)) return value;
    if (!most || value > *most || (value == *most && !std::signbit(value))) most = value;
  }
  return most.value_or(0.0F);
}

// Returns one column of a bag's result. `kept` has the terms that max_length keeps.
ABSL_ATTRIBUTE_NOINLINE float PoolColumn(const PlannedFeature& feature, Terms kept, int column) {
  const RowFormat format = feature.layout.format;
  if (feature.pooling == Pooling::kMax) return Max(format, kept, column);
  if (feature.pooling == Pooling::kPadded) {
    const size_t place = column / feature.layout.dim;
    return place < kept.size() ? ValueOf(format, kept[place], column % feature.layout.dim) : 0.0F;
  }
  const float sum = Sum(format, kept, column);
  if (feature.pooling == Pooling::kSum) return sum;
  const auto count = std::count_if(kept.begin(), kept.end(), [](Term t) { return !t.is_left_out; });
  return count == 0 ? sum : sum * (1.0F / static_cast<float>(count));
}

// A Lookup runs one call. It first turns every id into a Term, and then writes the output.
class Lookup {
 public:
  Lookup(const Plan& plan, const CheckedLookup& call)
      : plan_(plan), call_(call), first_bags_(plan.feature_count() + 1) {
    call_.shape.map.Number(call.request.batch_sizes, first_bags_.data());
  }

  absl::Status Run(BadIds bad_ids, Counts& counts) {
    if (absl::Status fault = ReadOffsets(); !fault.ok()) {
      call_.region.FillWithNan();
      return fault;
    }
    for (int f = 0; f < plan_.feature_count(); ++f) FindTerms(f, counts[f]);
    call_.shape.expands ? WriteSamples() : WriteByFeature();
    const IndexSpan& inverse = call_.request.inverse_indices;
    for (int64_t i = 0; i < inverse.size; ++i) {
      const auto f = static_cast<int32_t>(i / call_.shape.samples);
      if (!IsBadInverse(inverse[i], map().BagsOf(f))) continue;
      Note(Fault::OfInverse(f, map().BagsOf(f), i, inverse[i]), counts[f]);
    }
    if (!fault_ || bad_ids == BadIds::kSkip) return absl::OkStatus();
    return FaultStatus(plan_, call_.shape, *fault_);
  }

 private:
  const BagMap& map() const { return call_.shape.map; }
  int64_t Start(int f) const { return offsets_[map().FirstBag(f)]; }

  bool HasRowForEachId(int f) const {
    return call_.operation != Operation::kPooled || plan_.features()[f].pooling == Pooling::kNone;
  }

  // Returns the size of a feature's matrix, in an output that has one for each.
  int64_t SizeOfMatrix(int f) const {
    const PlannedFeature& feature = plan_.features()[f];
    if (!HasRowForEachId(f)) return int64_t{map().BagsOf(f)} * feature.columns();
    const bool packed = call_.operation == Operation::kGatherPacked;
    return (Start(f + 1) - Start(f)) * (packed ? feature.layout.row_bytes() : feature.layout.dim);
  }

  absl::Status ReadOffsets() {
    const Request& request = call_.request;
    TBE_RETURN_IF_ERROR(CheckOffsets(plan_, call_.shape, request));
    for (int64_t i = 0; i < call_.shape.bags; ++i) {
      offsets_.push_back(request.offsets.size != 0 ? request.offsets[i + 1]
                                                   : offsets_[i] + request.lengths[i]);
    }
    int64_t needed = 0;
    for (int f = 0; f < plan_.feature_count(); ++f) needed += SizeOfMatrix(f);
    if (call_.shape.expands || needed <= call_.out.size) return absl::OkStatus();
    return FaultStatus(plan_, call_.shape, {FaultKind::kShortOutput, 0, 0, needed});
  }

  // Returns the position of the first id of a bag that max_length keeps.
  int64_t FirstKept(const PlannedFeature& feature, int32_t bag) const {
    if (feature.max_length == 0) return offsets_[bag];
    return std::max(offsets_[bag], offsets_[bag + 1] - feature.max_length);
  }

  void Note(const Fault& fault, TableCounts& counts) {
    ++counts.bad_ids;
    if (!fault_) fault_ = fault;
  }

  void FindTerms(int f, TableCounts& counts) {
    counts.ids = Start(f + 1) - Start(f);
    for (int32_t bag = map().FirstBag(f); bag < map().FirstBag(f + 1); ++bag) {
      const int64_t first = FirstKept(plan_.features()[f], bag);
      for (int64_t i = offsets_[bag]; i < offsets_[bag + 1]; ++i) {
        terms_.push_back(FindTerm(f, i, i - first, counts));
      }
    }
  }

  // `place` is the id's place among those of its bag that are kept, and is negative for the others.
  Term FindTerm(int f, int64_t position, int64_t place, TableCounts& counts) {
    const PlannedFeature& feature = plan_.features()[f];
    const TableLayout& table = feature.layout;
    const int64_t given = call_.request.indices[position];
    if (place < 0 || given == feature.padding_id) return {nullptr, 1, true};
    if (given == kPrunedId) return {};
    const auto limit = static_cast<int64_t>(table.id_limit());
    const int64_t id = feature.modulo && limit != 0 ? (given % limit + limit) % limit : given;
    if (IsBadId(table, id)) {
      Note(Fault::OfId(f, table, position, given), counts);
      return {};
    }
    float weight = call_.request.weights != nullptr ? call_.request.weights[position] : 1.0F;
    if (feature.position_weights && call_.operation == Operation::kPooled) {
      const TableLayout& weights = plan_.model().tables()[*feature.position_weights].layout;
      if (IsBadId(weights, place)) {
        Note(Fault::OfPosition(f, weights.id_limit(), position, place), counts);
        return {};
      }
      const uint32_t row = FindRow(weights, place);
      weight *= row == kNoRow ? 0.0F : DecodeElement(weights.format, weights.row(row), 0);
    }
    uint32_t row = FindRow(table, id);
    if (row == kNoRow && table.remap.kind == Remap::Kind::kHash) {
      ++counts.missing_keys;
      row = table.remap.default_row;
    }
    return {row == kNoRow ? nullptr : table.row(row), weight};
  }

  // Writes the result of one of the feature's own bags at element `place`, or zeros if it has no
  // bag of that number.
  void WriteBag(int f, int64_t number, int64_t place) const {
    const PlannedFeature& feature = plan_.features()[f];
    Terms kept;
    if (number >= 0 && number < map().BagsOf(f)) {
      const auto bag = static_cast<int32_t>(map().FirstBag(f) + number);
      kept = Terms(terms_).first(offsets_[bag + 1]).subspan(FirstKept(feature, bag));
    }
    for (int column = 0; column < feature.columns(); ++column) {
      StoreFloat(call_.out.type, PoolColumn(feature, kept, column), call_.out.data, place + column);
    }
  }

  void WriteRows(int f, int64_t place) const {
    const TableLayout& table = plan_.features()[f].layout;
    for (int64_t i = Start(f); i < Start(f + 1); ++i) {
      const Term& term = terms_[i];
      if (call_.operation == Operation::kGatherPacked) {
        for (int byte = 0; byte < table.row_bytes(); ++byte) {
          static_cast<uint8_t*>(call_.out.data)[place++] = term.row != nullptr ? term.row[byte] : 0;
        }
        continue;
      }
      for (int column = 0; column < table.dim; ++column) {
        StoreFloat(call_.out.type, ValueOf(table.format, term, column), call_.out.data, place++);
      }
    }
  }

  void WriteSamples() const {
    const RequestShape& shape = call_.shape;
    for (int f = 0; f < plan_.feature_count(); ++f) {
      for (int32_t s = 0; s < shape.samples; ++s) {
        WriteBag(f, shape.Spreads(f) ? shape.BagOfSample(call_.request.inverse_indices, f, s) : s,
                 s * call_.out.row_stride + plan_.features()[f].column);
      }
    }
  }

  void WriteByFeature() const {
    int64_t place = 0;
    for (int f = 0; f < plan_.feature_count(); ++f) {
      for (int32_t bag = 0; !HasRowForEachId(f) && bag < map().BagsOf(f); ++bag) {
        WriteBag(f, bag, place);
        place += plan_.features()[f].columns();
      }
    }
    for (int f = 0; f < plan_.feature_count(); ++f) {
      if (!HasRowForEachId(f)) continue;
      WriteRows(f, place);
      place += SizeOfMatrix(f);
    }
  }

  const Plan& plan_;
  CheckedLookup call_;
  std::vector<int32_t> first_bags_;
  std::vector<int64_t> offsets_ = {0};
  std::vector<Term> terms_;  // It has one for each position.
  std::optional<Fault> fault_;
};

absl::Status LookUp(const Plan& plan, Operation operation, const Request& request,
                    const Output& out, BadIds bad_ids, Counts* counts) {
  Counts unwanted;
  if (counts == nullptr) counts = &unwanted;
  counts->assign(plan.feature_count(), {});
  TBE_ASSIGN_OR_RETURN(const CheckedLookup call,
                       CheckLookup(plan, kLargestContext, operation, request, out));
  for (const int index : plan.tables()) {
    const Table& table = plan.model().tables()[index];
    if (table.gpu || !table.in_memory()) {
      return InvalidArgument("table ", Quoted(table.name), " is not in host memory");
    }
  }
  const ScopedIeeeFloats ieee;
  return Lookup(plan, call).Run(bad_ids, *counts);
}

}  // namespace

absl::Status Pooled(const Plan& plan, const Request& request, const Output& out, BadIds bad_ids,
                    Counts* counts) {
  return LookUp(plan, Operation::kPooled, request, out, bad_ids, counts);
}

absl::Status Sequence(const Plan& plan, const Request& request, const Output& out, BadIds bad_ids,
                      Counts* counts) {
  return LookUp(plan, Operation::kSequence, request, out, bad_ids, counts);
}

absl::Status GatherPacked(const Plan& plan, const Request& request, const PackedOutput& out,
                          BadIds bad_ids, Counts* counts) {
  return LookUp(plan, Operation::kGatherPacked, request, AsOutput(out), bad_ids, counts);
}

absl::Status Dequantize(const PackedRows& rows, const Output& out) {
  TBE_RETURN_IF_ERROR(CheckDequantize(rows, out));
  const ScopedIeeeFloats ieee;
  for (int64_t i = 0; i < rows.rows; ++i) {
    const uint8_t* row =
        static_cast<const uint8_t*>(rows.data) + i * RowBytes(rows.format, rows.dim);
    for (int column = 0; column < rows.dim; ++column) {
      StoreFloat(out.type, DecodeElement(rows.format, row, column), out.data,
                 i * rows.dim + column);
    }
  }
  return absl::OkStatus();
}

}  // namespace tbe::reference
