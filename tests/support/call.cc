#include "tests/support/call.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "absl/strings/str_format.h"
#include "gtest/gtest.h"
#include "quant/scalar.h"
#include "tbe/internal/lookup/reference.h"
#include "tbe/internal/lookup/validate.h"

namespace tbe::test {
namespace {

template <typename To, typename From>
Bytes Encode(const std::vector<From>& values) {
  const std::vector<To> converted(values.begin(), values.end());
  const auto* begin = reinterpret_cast<const uint8_t*>(converted.data());
  return {begin, begin + converted.size() * sizeof(To)};
}

Bytes EncodeInts(const Ints& values, bool& as_int64) {
  for (const int64_t value : values) as_int64 |= value != static_cast<int32_t>(value);
  return as_int64 ? Encode<int64_t>(values) : Encode<int32_t>(values);
}

int64_t Count(const Bytes& bytes) { return static_cast<int64_t>(bytes.size()); }

IndexSpan SpanAt(const void* data, const Bytes& bytes, bool is_int64) {
  if (is_int64) return {static_cast<const int64_t*>(data), Count(bytes) / 8};
  return {static_cast<const int32_t*>(data), Count(bytes) / 4};
}

std::string DescribeFeature(const Plan& plan, int number) {
  const PlannedFeature& feature = plan.features()[number];
  const TableLayout& table = feature.layout;
  return absl::StrFormat("feature %d (%s, dim %d, stride %d, address %d mod 32, remap %d, %s)",
                         number, TraitsOf(table.format).name, table.dim, table.stride,
                         reinterpret_cast<uintptr_t>(table.data) % 32,
                         static_cast<int>(table.remap.kind),
                         feature.pooling == Pooling::kSum ? "sum" : "mean");
}

}  // namespace

std::vector<float> Outcome::floats() const {
  std::vector<float> values(output.size() / sizeof(float));
  std::copy(output.begin(), output.end(), reinterpret_cast<uint8_t*>(values.data()));
  return values;
}

Call::Call(const Plan& plan, const Batch& batch, const Form& form)
    : plan_(&plan), batch_(batch), form_(form) {
  const int spare = form.spare_ids.value_or(0);
  batch_.ids.insert(batch_.ids.end(), spare, INT32_MIN);
  if (!batch.weights.empty()) batch_.weights.insert(batch_.weights.end(), spare, NAN);
  ids_ = EncodeInts(batch_.ids, form_.int64_ids);
  bags_ = EncodeInts(form.as_lengths ? batch.lengths : batch.offsets, form_.int64_bags);
  weights_ = Encode<float>(batch_.weights);
  if (form.lookup != Lookup::kPooled) {
    for (int f = 0; f < plan.feature_count(); ++f) {
      output_size_ += batch.ids_by_feature[f] * RowSize(f);
    }
  } else if (batch.samples != 0) {
    output_size_ = batch.samples * (plan.width() + form.row_gap) - form.row_gap;
  }
  output_size_ = std::max<int64_t>(output_size_ + form.spare_output, 0);
}

int Call::RowSize(int feature) const {
  const TableLayout& table = plan_->features()[feature].layout;
  return form_.lookup == Lookup::kGatherPacked ? table.row_bytes() : table.dim;
}

Request Call::RequestAt(const void* ids, const void* bags, const void* weights) const {
  Request request;
  request.indices = SpanAt(ids, ids_, form_.int64_ids);
  (form_.as_lengths ? request.lengths : request.offsets) = SpanAt(bags, bags_, form_.int64_bags);
  request.weights = weights_.empty() ? nullptr : static_cast<const float*>(weights);
  request.indices_are_capacity = form_.spare_ids.has_value();
  return request;
}

int64_t Call::CountBadIds(const Request& request) const {
  const int64_t bags = form_.as_lengths ? request.lengths.size : request.offsets.size - 1;
  const int64_t samples = bags / plan_->feature_count();
  int64_t count = 0;
  for (int64_t bag = 0, i = 0; bag < bags; ++bag) {
    const int64_t end = form_.as_lengths ? i + request.lengths[bag] : request.offsets[bag + 1];
    const TableLayout& table = plan_->features()[bag / samples].layout;
    for (; i < end; ++i) count += IsBadId(table, request.indices[i]) ? 1 : 0;
  }
  return count;
}

Outcome Call::ByReference(const ContextOptions& options) const {
  Outcome outcome;
  outcome.output.assign(output_size_ * output_unit(), kSentinel);
  const Request request = RequestAt(ids_.data(), bags_.data(), weights_.data());
  const Output out = OutputAt(outcome.output.data());
  const auto run = [&](Operation operation, auto lookup, const auto& output) {
    outcome.status = CheckLookup(*plan_, options, operation, request, out).status();
    outcome.refused = !outcome.status.ok();
    if (!outcome.refused)
      outcome.status = lookup(*plan_, request, output, options.bad_ids, nullptr);
  };
  if (form_.lookup == Lookup::kPooled) run(Operation::kPooled, reference::Pooled, out);
  if (form_.lookup == Lookup::kSequence) run(Operation::kSequence, reference::Sequence, out);
  if (form_.lookup == Lookup::kGatherPacked) {
    run(Operation::kGatherPacked, reference::GatherPacked, PackedOutput{out.data, out.size});
  }
  if (!absl::IsInvalidArgument(outcome.status)) outcome.bad_ids = CountBadIds(request);
  return outcome;
}

std::string Call::Describe() const {
  return absl::StrFormat("%s; %d samples, %d %s ids; %d features, starting with %s",
                         test::Describe(form_), batch_.samples, batch_.ids.size(),
                         weights_.empty() ? "unweighted" : "weighted", plan_->feature_count(),
                         DescribeFeature(*plan_, 0));
}

std::string Call::Locate(int64_t element) const {
  const int64_t stride = plan_->width() + form_.row_gap;
  int64_t position = 0;
  for (int f = 0; f < plan_->feature_count(); ++f) {
    if (form_.lookup == Lookup::kPooled) {
      const int64_t sample = element / stride;
      const int64_t column = element % stride - plan_->features()[f].column;
      if (column >= RowSize(f) || sample >= batch_.samples) continue;
      const int64_t bag = f * batch_.samples + sample;
      return absl::StrFormat("%s, sample %d, bag %d of %d ids from position %d, column %d",
                             DescribeFeature(*plan_, f), sample, bag, batch_.lengths[bag],
                             batch_.offsets[bag], column);
    }
    const int64_t rows = batch_.ids_by_feature[f];
    if (element < rows * RowSize(f)) {
      position += element / RowSize(f);
      return absl::StrFormat("%s, id %d at position %d, column %d", DescribeFeature(*plan_, f),
                             batch_.ids[position], position, element % RowSize(f));
    }
    element -= rows * RowSize(f);
    position += rows;
  }
  return "a place that should stay untouched";
}

std::string Call::Difference(const Bytes& actual, const Bytes& expected) const {
  if (actual == expected) return "";
  const int unit = output_unit();
  const auto bits = [unit](const Bytes& bytes, int64_t element) {
    uint32_t value = 0;
    std::memcpy(&value, &bytes[element * unit], unit);
    return value;
  };
  const auto show = [&](const Bytes& bytes, int64_t element) {
    if (unit == 1) return absl::StrFormat("%#x", bits(bytes, element));
    return absl::StrFormat("%#x (%.9g)", bits(bytes, element),
                           LoadFloat(form_.type, bytes.data(), element));
  };
  Ints wrong;
  for (int64_t i = 0; i < output_size_; ++i) {
    if (bits(actual, i) != bits(expected, i)) wrong.push_back(i);
  }
  std::string text = absl::StrFormat("%d of %d elements differ (unwritten bytes are %#x)",
                                     wrong.size(), output_size_, kSentinel);
  for (const auto& [which, i] : {std::pair("first", wrong.front()), {"last", wrong.back()}}) {
    absl::StrAppendFormat(&text, "\n  %s: %s, not %s, at element %d: %s", which, show(actual, i),
                          show(expected, i), i, Locate(i));
  }
  return text;
}

StagedCall::StagedCall(Call call, const Engine& memory)
    : call_(std::move(call)),
      ids_(memory, call_.ids_.data(), Count(call_.ids_),
           call_.form_.shift * (call_.form_.int64_ids ? 8 : 4)),
      bags_(memory, call_.bags_.data(), Count(call_.bags_),
            call_.form_.shift * (call_.form_.int64_bags ? 8 : 4)),
      weights_(memory, call_.weights_.data(), Count(call_.weights_), call_.form_.shift * 4),
      output_(memory, Bytes(call_.output_size_ * call_.output_unit(), kSentinel).data(),
              call_.output_size_ * call_.output_unit(), call_.form_.shift * call_.output_unit()) {}

void StagedCall::Replace(Call call) {
  call_ = std::move(call);
  ids_.Write(call_.ids_);
  bags_.Write(call_.bags_);
  weights_.Write(call_.weights_);
  ClearOutput();
}

void StagedCall::ClearOutput() const {
  output_.Write(Bytes(call_.output_size_ * call_.output_unit(), kSentinel));
}

absl::Status StagedCall::Start(Context& context, Stream stream) const {
  const Output out = output();
  if (call_.form_.lookup == Lookup::kPooled) return context.Pooled(request(), out, stream);
  if (call_.form_.lookup == Lookup::kSequence) return context.Sequence(request(), out, stream);
  return context.GatherPacked(request(), {out.data, out.size}, stream);
}

void StagedCall::Expect(const Outcome& expected) const {
  if (ids_.Read() != call_.ids_ || bags_.Read() != call_.bags_ ||
      weights_.Read() != call_.weights_) {
    ADD_FAILURE() << "an input was written";
  }
  const std::string difference = call_.Difference(output_.Read(), expected.output);
  if (!difference.empty()) ADD_FAILURE() << difference;
}

void StagedCall::ExpectAsReference() const {
  SCOPED_TRACE(call_.Describe());
  Expect(call_.ByReference());
}

}  // namespace tbe::test
