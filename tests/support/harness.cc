#include "tests/support/harness.h"

#include <algorithm>
#include <string>

#include "absl/strings/str_format.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

constexpr int kSpareIds = 1 << 18;

ContextOptions Roomy(ContextOptions options) {
  options.max_ids += kSpareIds;
  return options;
}

bool HasFailedOften() {
  return testing::UnitTest::GetInstance()->current_test_info()->result()->total_part_count() >= 3;
}

// A GPU's verdict starts with "call 3: ".
absl::Status WithoutCallNumber(const absl::Status& verdict) {
  if (verdict.ok()) return verdict;
  absl::string_view message = verdict.message();
  const size_t colon = message.find(": ");
  if (!absl::StartsWith(message, "call ") || colon == absl::string_view::npos) {
    ADD_FAILURE() << "the verdict names no call: " << verdict.ToString();
    return verdict;
  }
  return {verdict.code(), message.substr(colon + 2)};
}

void ExpectStatus(const char* of, const absl::Status& actual, const absl::Status& expected) {
  if (actual == expected) return;
  ADD_FAILURE() << of << " gave " << actual.ToString() << "\n  not " << expected.ToString();
}

}  // namespace

Harness::Harness(Device device, const Model& model, const std::vector<Feature>& features,
                 const ContextOptions& options)
    : device_(device),
      plan_(Must(Plan::Create(model, features))),
      options_(options),
      backends_(BackendsOf(device, model, features)) {
  for (const Backend& backend : backends_) {
    contexts_.push_back(Must(backend.engine->NewContext(options)));
    if (device == Device::kGpu)
      roomy_contexts_.push_back(Must(backend.engine->NewContext(Roomy(options))));
  }
}

Outcome Harness::Run(const Batch& batch, const Form& form) {
  Outcome outcome = RunIn(contexts_, options_, Call(plan_, batch, form));
  // A GPU sums large requests with other code than small ones. Spare ids make a request large.
  if (!roomy_contexts_.empty() && form.lookup == Lookup::kPooled && !outcome.refused) {
    Form large = form;
    large.spare_ids = kSpareIds;
    RunIn(roomy_contexts_, Roomy(options_), Call(plan_, batch, large));
  }
  return outcome;
}

Outcome Harness::RunIn(const Contexts& contexts, const ContextOptions& options, const Call& call) {
  Outcome expected = call.ByReference(options);
  SCOPED_TRACE(call.Describe());
  const StagedCall staged(call, MemoryOf(device_));
  for (size_t i = 0; i < backends_.size() && !HasFailedOften(); ++i) {
    SCOPED_TRACE(backends_[i].name);
    const Engine& engine = *backends_[i].engine;
    Context& context = *contexts[i];
    const int64_t bad_ids_before = context.bad_id_count();
    if (i != 0) staged.ClearOutput();
    const bool deferred = engine.gpu() && !expected.refused;
    ExpectStatus("the call", staged.Start(context), deferred ? absl::OkStatus() : expected.status);
    ExpectStatus("Wait", WithoutCallNumber(context.Wait()),
                 deferred ? expected.status : absl::OkStatus());
    ExpectStatus("Poll after Wait", context.Poll(), absl::OkStatus());
    EXPECT_EQ(context.bad_id_count() - bad_ids_before, expected.bad_ids);
    staged.Expect(expected);
  }
  return expected;
}

Outcome Harness::RunValid(const Batch& batch, const Form& form) {
  Outcome outcome = Run(batch, form);
  EXPECT_OK(outcome.status) << Describe(form);
  return outcome;
}

void Harness::RunPooled(const Batch& batch, Random& random) {
  RunValid(batch, RandomForm(Lookup::kPooled, random));
  const Batch weighted = Weighted(batch, random);
  RunValid(weighted, RandomForm(Lookup::kPooled, random));
}

void Harness::RunEachLookup(const Batch& batch, Random& random) {
  RunPooled(batch, random);
  RunValid(batch, RandomForm(Lookup::kSequence, random));
  RunValid(batch, RandomForm(Lookup::kGatherPacked, random));
}

void Harness::ExpectDequantized(const PackedRows& rows, const Form& form, const Bytes& expected) {
  const int unit = SizeOf(form.type);
  const auto bytes = static_cast<int64_t>(expected.size());
  for (size_t i = 0; i < backends_.size() && !HasFailedOften(); ++i) {
    SCOPED_TRACE(absl::StrFormat("%s: Dequantize of %d %s rows of dim %d, as in %s",
                                 backends_[i].name, rows.rows, TraitsOf(rows.format).name, rows.dim,
                                 Describe(form)));
    const Engine& engine = *backends_[i].engine;
    const GuardedBuffer in(engine, rows.data, rows.rows * RowBytes(rows.format, rows.dim),
                           form.shift);
    const GuardedBuffer out(engine, Bytes(bytes, kSentinel).data(), bytes, form.shift * unit);
    EXPECT_OK(contexts_[i]->Dequantize({in.data(), rows.rows, rows.dim, rows.format},
                                       {out.data(), bytes / unit, form.type}));
    EXPECT_OK(contexts_[i]->Wait());
    const Bytes packed = in.Read();
    EXPECT_TRUE(std::equal(packed.begin(), packed.end(), static_cast<const uint8_t*>(rows.data)));
    const Bytes actual = out.Read();
    const auto [got, wanted] = std::mismatch(actual.begin(), actual.end(), expected.begin());
    if (got == actual.end()) continue;
    const int64_t byte = got - actual.begin();
    ADD_FAILURE() << absl::StrFormat("row %d, column %d, byte %d is %#x, not %#x",
                                     byte / unit / rows.dim, byte / unit % rows.dim, byte % unit,
                                     *got, *wanted);
  }
}

}  // namespace tbe::test
