// These tests make lookups through Engine::Pooled and Engine::Sequence, which carry the request to
// the device themselves. The other conformance tests use a Context.
#include <list>
#include <optional>
#include <vector>

#include "tbe/device/select.h"
#include "tests/conformance/plans.h"
#include "tests/support/harness.h"
#include "tests/support/status.h"
#include "tests/support/streams.h"

namespace tbe::test {
namespace {

TBE_DEVICE_SUITE(EngineLookups);

LookupOptions OnStream(const OwnStream& stream, bool request_on_host, bool wait) {
  LookupOptions options;
  options.stream = stream.get();
  options.request_on_host = request_on_host;
  options.wait = wait;
  return options;
}

// Returns the options for each place that the buffers can be in, with and without waiting.
std::vector<LookupOptions> EachRoute(const OwnStream& stream) {
  return {{},
          OnStream(stream, true, true),
          OnStream(stream, true, false),
          OnStream(stream, false, true),
          OnStream(stream, false, false)};
}

Harness RandomHarness(Device device, int seed, Random& random) {
  const Model model = WithPositionWeights(MixedModel(3, 12, random), 600, random);
  std::vector<Feature> features = RandomFeaturesWithOptions(model, 4, seed % 3 == 0, random);
  features.push_back({kFirstTable});  // This one takes weights.
  return {device, model, features, kSmallContext};
}

TEST_P(EngineLookups, RandomCombinationsByEachRoute) {
  const OwnStream stream(GetParam());
  for (int seed = 0; seed < 6 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    Harness harness = RandomHarness(GetParam(), seed, random);
    for (const LookupOptions& route : EachRoute(stream)) {
      for (const Sharing sharing : kSharings) {
        const RequestSpec spec = {random.Pick({0, 1, 3, 9}), 6, random.Pick({0, 40, 520})};
        Batch batch = RandomRequest(harness.plan(), sharing, spec, random);
        if (sharing != Sharing::kIndexed) {
          EXPECT_OK(
              harness.RunInEngine(batch, RandomForm(Lookup::kSequence, random), route).status);
        }
        if (random.OneIn(2)) batch = Weighted(batch, random);
        EXPECT_OK(
            harness.RunInEngine(batch, harness.RandomPooledForm(batch, random), route).status);
      }
    }
  }
}

TEST_P(EngineLookups, RandomCombinationsThroughTickets) {
  const OwnStream stream(GetParam());
  for (int seed = 0; seed < 6 && !HasFailure(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    Random random(seed);
    Harness harness = RandomHarness(GetParam(), seed, random);
    for (const auto route : {std::optional<Stream>(), std::optional(stream.get())}) {
      for (const Sharing sharing : kSharings) {
        const RequestSpec spec = {random.Pick({0, 1, 3, 9}), 6, random.Pick({0, 40, 520})};
        Batch batch = RandomRequest(harness.plan(), sharing, spec, random);
        if (sharing != Sharing::kIndexed) {
          Form form = RandomForm(Lookup::kSequence, random);
          form.spare_output = random.Pick({0, 1 << 14});
          EXPECT_OK(harness.RunThroughTicket(batch, form, route).status);
        }
        if (random.OneIn(2)) batch = Weighted(batch, random);
        if (!batch.ids.empty() && random.OneIn(3)) batch.ids.back() = -9;
        harness.RunThroughTicket(batch, harness.RandomPooledForm(batch, random), route);
      }
    }
  }
}

// Its rows take several copies to reach a GPU.
TEST_P(EngineLookups, ALargeRequestThroughATicket) {
  const OwnStream stream(GetParam());
  Random random(3);
  Harness harness(GetParam(), RandomModel({{RowFormat::kFp16, 200, 9000}}, random), {},
                  kSmallContext);
  const Batch batch = RandomBatch(harness.plan(), Ints(1500, 8), random);
  EXPECT_OK(harness.RunThroughTicket(batch, {}, stream.get()).status);
}

TEST_P(EngineLookups, FaultsByEachRoute) {
  const OwnStream stream(GetParam());
  Random random(1);
  const Model model = RandomModel({{RowFormat::kInt4, 8}, {RowFormat::kFp16, 3}}, random);
  for (const Pooling pooling : {Pooling::kPadded, Pooling::kNone}) {
    Harness harness(GetParam(), model, {{"t0000"}, {"t0001", pooling, 2}}, kSmallContext);
    const Batch good =
        Indexed(RandomSizedBatch(harness.plan(), {{600, 2}, {1, 0, 3}}, random), 4, random);
    Batch bad_index = good;
    bad_index.inverse_indices->back() = 3;
    Batch bad_id = bad_index;
    bad_id.ids.back() = -9;
    Batch bad_bags = bad_id;
    bad_bags.offsets[3] = bad_bags.lengths[3] = -1;
    Batch bad_sizes = good;
    bad_sizes.batch_sizes[0] = 3;
    for (LookupOptions route : EachRoute(stream)) {
      const auto run = [&](const Batch& batch, int missing_output = 0) {
        Form form = harness.RandomPooledForm(batch, random);
        if (missing_output != 0) form.spare_output = -missing_output;
        return harness.RunInEngine(batch, form, route).status;
      };
      EXPECT_TRUE(IsOutOfRange(run(bad_index), "inverse_indices[7] is 3"));
      EXPECT_TRUE(IsOutOfRange(run(bad_id), "id -9 at position 605"));
      EXPECT_TRUE(IsInvalid(run(bad_bags), "[3] is -1"));
      EXPECT_TRUE(IsInvalid(run(bad_sizes), "batch sizes add up to 6"));
      EXPECT_TRUE(IsInvalid(run(bad_id, 1), "the lookup needs"));
      EXPECT_OK(run(good));
      route.bad_ids = BadIds::kSkip;
      EXPECT_OK(run(bad_id));
    }
  }
}

// The buffers that carry a request and its output must grow, and then serve a small one again.
TEST_P(EngineLookups, LargeRequestsBetweenSmallOnes) {
  const OwnStream stream(GetParam());
  Random random(2);
  Harness harness(GetParam(), RandomModel({{RowFormat::kInt8, 1, 900}}, random),
                  {{kFirstTable}, {kFirstTable, Pooling::kPadded, 3}}, kSmallContext);
  for (const int bags : {2, 3000, 60000, 5}) {
    const Batch sized =
        RandomSizedBatch(harness.plan(), {RandomLengths(bags, 4, random), {2}}, random);
    const Batch batch = Weighted(Indexed(sized, bags, random), random);
    for (const LookupOptions& route : {LookupOptions{}, OnStream(stream, true, false)}) {
      EXPECT_OK(harness.RunInEngine(batch, RandomForm(Lookup::kPooled, random), route).status);
    }
  }
}

// Each lookup needs its own copy of the request and of its batch sizes until the device has read
// them, although the next lookups are queued behind it at once.
TEST_P(EngineLookups, ManyQueuedLookupsKeepTheirOwnRequests) {
  const OwnStream stream(GetParam());
  Random random(3);
  const Model model = WithPositionWeights(MixedModel(3, 4, random), 6, random);
  for (const int feature_count : {3, 300}) {
    const std::vector<Feature> features =
        RandomFeaturesWithOptions(model, feature_count, false, random);
    const Plan plan = Must(Plan::Create(model, features));
    std::vector<Call> calls;
    std::vector<Outcome> expected;
    for (int i = 0; i < 12; ++i) {
      const Sharing sharing = random.Pick({Sharing::kBroadcast, Sharing::kIndexed});
      const Batch batch = RandomRequest(plan, sharing, {random.Between(1, 4), 3}, random);
      calls.emplace_back(plan, batch, RandomForm(Lookup::kPooled, random));
      expected.push_back(calls.back().ByReference());
    }
    for (const Backend& backend : BackendsOf(GetParam(), model, features)) {
      for (const bool on_host : {true, false}) {
        SCOPED_TRACE(backend.name + (on_host ? ", requests on the host" : ""));
        const Engine& engine = *backend.engine;
        std::list<StagedCall> staged;
        for (const Call& call : calls) {
          staged.emplace_back(call, on_host ? MemoryOf(Device::kCpu) : engine, engine);
        }
        for (const StagedCall& one : staged)
          EXPECT_OK(one.Start(engine, OnStream(stream, on_host, false)));
        EXPECT_OK(engine.Wait());
        auto outcome = expected.begin();
        for (const StagedCall& one : staged) one.Expect(*outcome++);
      }
    }
  }
}

// The stream is held up, so the GPU cannot read the request before it has been overwritten.
TEST_P(EngineLookups, ARequestOnTheHostIsCopiedDuringTheCall) {
  const OwnStream stream(GetParam());
  Random random(4);
  const Model model = RandomModel({{}, {RowFormat::kInt8, 5}}, random);
  const Plan plan = Must(Plan::Create(model));
  const Batch batch = RandomSizedBatch(plan, {{40}, {1, 0, 600}}, random);
  const StagedCall staged({plan, Weighted(Indexed(batch, 7, random), random), {}},
                          MemoryOf(Device::kCpu), MemoryOf(GetParam()));
  const auto engine = Must(CreateEngine(model, GetParam() == Device::kGpu ? "cuda" : "cpu"));
  const LookupOptions queued = OnStream(stream, true, false);
  ASSERT_OK(staged.Start(*engine, queued));  // The first lookup allocates, and so may wait.
  ASSERT_OK(engine->Wait());
  staged.ClearOutput();
  std::optional<StreamHold> hold;
  if (GetParam() == Device::kGpu) hold.emplace(stream.get());
  EXPECT_OK(staged.Start(*engine, queued));
  EXPECT_OK(staged.WithRequestOverwritten([&] {
    hold.reset();
    return engine->Wait();
  }));
  staged.ExpectAsReference();
}

}  // namespace
}  // namespace tbe::test
