#include "tests/support/harness.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "tests/support/status.h"
#include "tests/support/streams.h"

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
    stats_.push_back(Must(backend.engine->Stats()));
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
    ExpectCounts(i, expected);
  }
  return expected;
}

Outcome Harness::RunInEngine(const Batch& batch, const Form& form, const LookupOptions& options) {
  const Call call(plan_, batch, form);
  Outcome expected = call.ByReference({kMaxIds, kMaxBags, options.bad_ids});
  SCOPED_TRACE(absl::StrFormat("%s; through the engine%s%s%s", call.Describe(),
                               options.stream ? ", on a stream" : "",
                               options.request_on_host ? ", with the request on the host" : "",
                               options.wait ? "" : ", without waiting"));
  const Engine& host = MemoryOf(Device::kCpu);
  const Engine& output_memory = options.stream ? MemoryOf(device_) : host;
  const StagedCall staged(call, options.request_on_host ? host : output_memory, output_memory);
  for (size_t i = 0; i < backends_.size() && !HasFailedOften(); ++i) {
    SCOPED_TRACE(backends_[i].name);
    const Engine& engine = *backends_[i].engine;
    const int64_t bad_ids_before = engine.bad_id_count();
    if (i != 0) staged.ClearOutput();
    const bool deferred = engine.gpu() && options.stream && !options.wait && !expected.refused;
    ExpectStatus("the call", staged.Start(engine, options),
                 deferred ? absl::OkStatus() : expected.status);
    const auto wait = [&] { return engine.Wait(); };
    const bool is_copied = options.request_on_host && !options.wait;
    ExpectStatus("Wait", is_copied ? staged.WithRequestOverwritten(wait) : wait(),
                 deferred ? expected.status : absl::OkStatus());
    EXPECT_EQ(engine.bad_id_count() - bad_ids_before, expected.bad_ids);
    staged.Expect(expected);
    ExpectCounts(i, expected);
  }
  return expected;
}

Outcome Harness::RunThroughTicket(const Batch& batch, const Form& form,
                                  std::optional<Stream> stream) {
  const Call call(plan_, batch, form);
  Outcome expected = call.ByReference({kMaxIds, kMaxBags});
  SCOPED_TRACE(call.Describe() + (stream ? "; a ticket, on a stream" : "; a ticket"));
  const Engine& host = MemoryOf(Device::kCpu);
  const StagedCall staged(call, host, stream ? MemoryOf(device_) : host);
  for (size_t i = 0; i < backends_.size() && !HasFailedOften(); ++i) {
    SCOPED_TRACE(backends_[i].name);
    const Engine& engine = *backends_[i].engine;
    const auto ticket = Must(staged.Prefetch(engine));
    const auto finish = [&] { return ticket->Finish(staged.output(), {stream}); };
    staged.ClearOutput();
    ExpectStatus("Finish", staged.WithRequestOverwritten(finish), expected.status);
    staged.Expect(expected);
    ExpectCounts(i, expected);
    // A graph needs room for the largest output that requests of these sizes can have.
    if (!stream || !engine.gpu() || staged.output().size < ticket->shape().size()) continue;

    SCOPED_TRACE("in a graph");
    const Graph graph(*stream, finish);
    staged.ClearOutput();
    EXPECT_OK(ticket->Restart(staged.request()));
    graph.Replay(*stream);
    ExpectStatus("Wait", ticket->Wait().status(), expected.status);
    staged.Expect(expected);
    ExpectCounts(i, expected);
  }
  return expected;
}

void Harness::ExpectCounts(size_t backend, const Outcome& expected) {
  const Engine& engine = *backends_[backend].engine;
  const EngineStats before = std::exchange(stats_[backend], Must(engine.Stats()));
  // A GPU may count some ids before it finds that the offsets are bad (tbe/stats.h).
  if (engine.gpu() && !expected.refused && absl::IsInvalidArgument(expected.status)) return;
  std::vector<std::array<int64_t, 3>> by_table(plan_.model().tables().size());
  for (int f = 0; f < plan_.feature_count(); ++f) {
    auto& [ids, bad_ids, missing_keys] = by_table[plan_.features()[f].table];
    ids += expected.counts[f].ids;
    bad_ids += expected.counts[f].bad_ids;
    missing_keys += expected.counts[f].missing_keys;
  }
  for (size_t t = 0; t < before.tables.size(); ++t) {
    const TableStats& old = before.tables[t];
    const TableStats& now = stats_[backend].tables[t];
    const std::array<int64_t, 3> added = {now.ids - old.ids, now.bad_ids - old.bad_ids,
                                          now.missing_keys - old.missing_keys};
    ASSERT_EQ(added, by_table[plan_.model().Find(now.name).value()])
        << "These are the ids, bad ids and missing keys of table " << now.name;
  }
}

Outcome Harness::RunValid(const Batch& batch, const Form& form) {
  Outcome outcome = Run(batch, form);
  EXPECT_OK(outcome.status) << Describe(form);
  return outcome;
}

Form Harness::RandomPooledForm(const Batch& batch, Random& random) const {
  const Form form = RandomForm(Lookup::kPooled, random);
  return batch.CanExpand() && !plan_.has(Pooling::kNone) ? form : Compact(form);
}

void Harness::RunPooled(const Batch& batch, Random& random) {
  RunValid(batch, RandomPooledForm(batch, random));
  if (!plan_.has(Pooling::kSum) && !plan_.has(Pooling::kMean)) return;
  const Batch weighted = Weighted(batch, random);
  RunValid(weighted, RandomPooledForm(batch, random));
}

void Harness::RunEachLookup(const Batch& batch, Random& random) {
  RunPooled(batch, random);
  Batch plain = batch;
  plain.inverse_indices.reset();
  RunValid(plain, RandomForm(Lookup::kSequence, random));
  RunValid(plain, RandomForm(Lookup::kGatherPacked, random));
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
