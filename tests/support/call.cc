#include "tests/support/call.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

#include "absl/strings/str_cat.h"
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
  std::string options;
  if (table.remap.default_row != kNoRow) options += "default row, ";
  if (feature.max_length != 0) absl::StrAppend(&options, "max_length ", feature.max_length, ", ");
  if (feature.padding_id) absl::StrAppend(&options, "padding id ", *feature.padding_id, ", ");
  if (feature.modulo) options += "modulo, ";
  if (feature.position_weights) options += "position weights, ";
  return absl::StrFormat("feature %d (%s, dim %d, stride %d, address %d mod 32, remap %d, %s%s)",
                         number, TraitsOf(table.format).name, table.dim, table.stride,
                         reinterpret_cast<uintptr_t>(table.data) % 32,
                         static_cast<int>(table.remap.kind), options,
                         kPoolingNames[static_cast<int>(feature.pooling)]);
}

int64_t SumBefore(const Ints& values, int end) {
  return std::accumulate(values.begin(), values.begin() + end, int64_t{0});
}

constexpr char kUntouched[] = "a place that should stay untouched";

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
  sizes_ = EncodeInts(batch.batch_sizes, form_.int64_sizes);
  if (batch.inverse_indices) {
    // Inverse indices for no samples still need an address, so they get one element to point to.
    inverse_ = EncodeInts(batch.inverse_indices->empty() ? Ints{INT32_MIN} : *batch.inverse_indices,
                          form_.int64_inverse);
  }
  if (!expands()) {
    for (int f = 0; f < plan.feature_count(); ++f) output_size_ += MatrixOf(f).size();
  } else if (batch.samples != 0) {
    output_size_ = batch.samples * (plan.width() + form.row_gap) - form.row_gap;
  }
  output_size_ = std::max<int64_t>(output_size_ + form.spare_output, 0);
}

bool Call::HasRowForEachId(int feature) const {
  return form_.lookup != Lookup::kPooled || plan_->features()[feature].pooling == Pooling::kNone;
}

OutputShape Call::MatrixOf(int feature) const {
  const PlannedFeature& planned = plan_->features()[feature];
  if (!HasRowForEachId(feature)) return {batch_.bags_by_feature[feature], planned.columns()};
  return {batch_.ids_by_feature[feature],
          form_.lookup == Lookup::kGatherPacked ? planned.layout.row_bytes() : planned.layout.dim};
}

Request Call::RequestAt(const void* ids, const void* bags, const void* weights,
                        const void* inverse) const {
  Request request;
  request.indices = SpanAt(ids, ids_, form_.int64_ids);
  (form_.as_lengths ? request.lengths : request.offsets) = SpanAt(bags, bags_, form_.int64_bags);
  request.weights = weights_.empty() ? nullptr : static_cast<const float*>(weights);
  request.indices_are_capacity = form_.spare_ids.has_value();
  request.batch_sizes = SpanAt(sizes_.data(), sizes_, form_.int64_sizes);
  if (batch_.inverse_indices) {
    request.inverse_indices = SpanAt(inverse, inverse_, form_.int64_inverse);
    request.inverse_indices.size = static_cast<int64_t>(batch_.inverse_indices->size());
  }
  request.expand = form_.expand;
  return request;
}

Outcome Call::ByReference(const ContextOptions& options) const {
  Outcome outcome;
  outcome.output.assign(output_size_ * output_unit(), kSentinel);
  outcome.counts.resize(plan_->feature_count());
  const Request request = RequestAt(ids_.data(), bags_.data(), weights_.data(), inverse_.data());
  const Output out = OutputAt(outcome.output.data());
  const auto run = [&](Operation operation, auto lookup, const auto& output) {
    outcome.status = CheckLookup(*plan_, options, operation, request, out).status();
    outcome.refused = !outcome.status.ok();
    if (outcome.refused) return;
    outcome.status = lookup(*plan_, request, output, options.bad_ids, &outcome.counts);
  };
  if (form_.lookup == Lookup::kPooled) run(Operation::kPooled, reference::Pooled, out);
  if (form_.lookup == Lookup::kSequence) run(Operation::kSequence, reference::Sequence, out);
  if (form_.lookup == Lookup::kGatherPacked) {
    run(Operation::kGatherPacked, reference::GatherPacked, PackedOutput{out.data, out.size});
  }
  for (const TableCounts& counts : outcome.counts) outcome.bad_ids += counts.bad_ids;
  return outcome;
}

std::string Call::Describe() const {
  std::string text = test::Describe(form_);
  if (!sizes_.empty()) absl::StrAppend(&text, ", int", form_.int64_sizes ? 64 : 32, " batch sizes");
  if (!inverse_.empty()) {
    absl::StrAppend(&text, ", int", form_.int64_inverse ? 64 : 32, " inverse indices");
  }
  return absl::StrFormat("%s; %d samples, %d bags, %d %s ids; %d features, starting with %s", text,
                         batch_.samples, batch_.lengths.size(), batch_.ids.size(),
                         weights_.empty() ? "unweighted" : "weighted", plan_->feature_count(),
                         DescribeFeature(*plan_, 0));
}

// `number` counts among the feature's own bags.
std::string Call::DescribeBag(int feature, int64_t number) const {
  const int64_t bags = batch_.bags_by_feature[feature];
  if (number < 0 || number >= bags) return absl::StrCat("no bag for the index ", number);
  const int64_t bag = SumBefore(batch_.bags_by_feature, feature) + number;
  return absl::StrFormat("bag %d of %d ids from position %d", bag, batch_.lengths.at(bag),
                         batch_.offsets.at(bag));
}

std::string Call::LocateInSamples(int64_t element) const {
  const int64_t stride = plan_->width() + form_.row_gap;
  const int64_t sample = element / stride;
  for (int f = 0; f < plan_->feature_count() && sample < batch_.samples; ++f) {
    const int64_t column = element % stride - plan_->features()[f].column;
    if (column >= plan_->features()[f].columns()) continue;
    int64_t bag = batch_.bags_by_feature[f] == 1 ? 0 : sample;
    if (batch_.inverse_indices) bag = batch_.inverse_indices->at(f * batch_.samples + sample);
    return absl::StrFormat("%s, sample %d, %s, column %d", DescribeFeature(*plan_, f), sample,
                           DescribeBag(f, bag), column);
  }
  return kUntouched;
}

std::string Call::LocateInMatrices(int64_t element) const {
  for (const bool of_ids : {false, true}) {
    for (int f = 0; f < plan_->feature_count(); ++f) {
      if (HasRowForEachId(f) != of_ids) continue;
      const OutputShape matrix = MatrixOf(f);
      if (element >= matrix.size()) {
        element -= matrix.size();
        continue;
      }
      const int64_t row = element / matrix.columns;
      const int64_t position = SumBefore(batch_.ids_by_feature, f) + row;
      return absl::StrFormat(
          "%s, %s, column %d", DescribeFeature(*plan_, f),
          of_ids ? absl::StrCat("id ", batch_.ids[position], " at position ", position)
                 : DescribeBag(f, row),
          element % matrix.columns);
    }
  }
  return kUntouched;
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
    if (form_.lookup == Lookup::kGatherPacked) return absl::StrFormat("%#x", bits(bytes, element));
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
                          show(expected, i), i,
                          expands() ? LocateInSamples(i) : LocateInMatrices(i));
  }
  return text;
}

StagedCall::StagedCall(Call call, const Engine& request_memory, const Engine& output_memory)
    : call_(std::move(call)),
      ids_(request_memory, call_.ids_.data(), Count(call_.ids_),
           call_.form_.shift * (call_.form_.int64_ids ? 8 : 4)),
      bags_(request_memory, call_.bags_.data(), Count(call_.bags_),
            call_.form_.shift * (call_.form_.int64_bags ? 8 : 4)),
      weights_(request_memory, call_.weights_.data(), Count(call_.weights_), call_.form_.shift * 4),
      output_(output_memory, Bytes(call_.output_size_ * call_.output_unit(), kSentinel).data(),
              call_.output_size_ * call_.output_unit(), call_.form_.shift * call_.output_unit()) {
  if (call_.inverse_.empty()) return;
  inverse_.emplace(request_memory, call_.inverse_.data(), Count(call_.inverse_),
                   call_.form_.shift * (call_.form_.int64_inverse ? 8 : 4));
}

std::vector<StagedCall::Input> StagedCall::Inputs() const {
  std::vector<Input> inputs = {
      {&ids_, &call_.ids_}, {&bags_, &call_.bags_}, {&weights_, &call_.weights_}};
  if (inverse_) inputs.emplace_back(&*inverse_, &call_.inverse_);
  return inputs;
}

Request StagedCall::request() const {
  return call_.RequestAt(ids_.data(), bags_.data(), weights_.data(),
                         inverse_ ? inverse_->data() : nullptr);
}

void StagedCall::Replace(Call call) {
  call_ = std::move(call);
  for (const auto& [buffer, contents] : Inputs()) buffer->Write(*contents);
  ClearOutput();
}

void StagedCall::ClearOutput() const {
  output_.Write(Bytes(call_.output_size_ * call_.output_unit(), kSentinel));
}

absl::Status StagedCall::LendRequest(
    absl::FunctionRef<absl::Status(const Request&)> look_up) const {
  Request lent = request();
  if (call_.sizes_.empty()) return look_up(lent);
  lent_sizes_ = call_.sizes_;
  lent.batch_sizes.data = lent_sizes_.data();
  absl::Status status = look_up(lent);
  std::fill(lent_sizes_.begin(), lent_sizes_.end(), kSentinel);
  return status;
}

absl::Status StagedCall::Start(Context& context, Stream stream) const {
  return LendRequest([&](const Request& lent) {
    const Output out = output();
    if (call_.form_.lookup == Lookup::kPooled) return context.Pooled(lent, out, stream);
    if (call_.form_.lookup == Lookup::kSequence) return context.Sequence(lent, out, stream);
    return context.GatherPacked(lent, {out.data, out.size}, stream);
  });
}

absl::Status StagedCall::Start(const Engine& engine, const LookupOptions& options) const {
  return LendRequest([&](const Request& lent) {
    if (call_.form_.lookup == Lookup::kPooled) return engine.Pooled(lent, output(), options);
    if (call_.form_.lookup == Lookup::kSequence) return engine.Sequence(lent, output(), options);
    return absl::UnimplementedError("only a context has GatherPacked");
  });
}

absl::StatusOr<std::unique_ptr<Ticket>> StagedCall::Prefetch(const Engine& engine) const {
  absl::StatusOr<std::unique_ptr<Ticket>> ticket;
  LendRequest([&](const Request& lent) {
    const PrefetchOptions options = {call_.form_.type};
    ticket = call_.form_.lookup == Lookup::kPooled ? engine.PrefetchPooled(lent, options)
                                                   : engine.PrefetchSequence(lent, options);
    return absl::OkStatus();
  }).IgnoreError();
  return ticket;
}

absl::Status StagedCall::WithRequestOverwritten(absl::FunctionRef<absl::Status()> finish) const {
  for (const auto& [buffer, contents] : Inputs()) buffer->Write(Bytes(contents->size(), kSentinel));
  absl::Status status = finish();
  for (const auto& [buffer, contents] : Inputs()) buffer->Write(*contents);
  return status;
}

void StagedCall::Expect(const Outcome& expected) const {
  for (const auto& [buffer, contents] : Inputs()) {
    if (buffer->Read() != *contents) ADD_FAILURE() << "an input was written";
  }
  const std::string difference = call_.Difference(output_.Read(), expected.output);
  if (!difference.empty()) ADD_FAILURE() << difference;
}

void StagedCall::ExpectAsReference() const {
  SCOPED_TRACE(call_.Describe());
  Expect(call_.ByReference());
}

}  // namespace tbe::test
