// How long engines and contexts live, and which threads may use them.
#include <list>
#include <thread>
#include <vector>

#include "tests/support/harness.h"
#include "tests/support/status.h"

namespace tbe::test {
namespace {

TBE_DEVICE_SUITE(Contexts);

TEST_P(Contexts, OutliveTheirEngineAndModel) {
  const auto make_model = [] {
    Random random(1);
    return RandomModel({{}, {RowFormat::kFp16, 5}}, random);
  };
  std::vector<std::unique_ptr<Context>> contexts;
  for (const Backend& backend : BackendsOf(GetParam(), make_model(), {})) {
    contexts.push_back(Must(backend.engine->NewContext()));
  }
  Random random(2);
  const Plan twin = Must(Plan::Create(make_model()));
  Batch batch = RandomBatch(twin, {3, 600, 0, 40}, random);
  batch.ids.back() = 1000;
  for (const auto& context : contexts) {
    const StagedCall staged({twin, batch, {}}, MemoryOf(GetParam()));
    absl::Status status = staged.Start(*context);
    status.Update(context->Wait());
    EXPECT_TRUE(IsOutOfRange(status, R"((table "t0001"): id 1000)"));
    staged.ExpectAsReference();
  }
}

TEST_P(Contexts, OfOneEngineServeEightThreadsAtOnce) {
  Random random(3);
  const Model model = RandomModel({{RowFormat::kInt4, 32}, {RowFormat::kInt8, 7}}, random);
  const Plan plan = Must(Plan::Create(model));
  std::vector<Call> calls;
  std::vector<Outcome> expected;
  for (int thread = 0; thread < 8; ++thread) {
    Ints lengths = RandomLengths(200, 20, random);
    lengths[thread] = 2000;
    const Batch batch = RandomBatch(plan, lengths, random);
    calls.emplace_back(plan, batch, RandomForm(kLookups[thread % 3], random));
    expected.push_back(calls.back().ByReference());
  }
  for (const Backend& backend : BackendsOf(GetParam(), model, {})) {
    std::list<std::thread> threads;
    for (size_t i = 0; i < calls.size(); ++i) {
      threads.emplace_back([&, i] {
        SCOPED_TRACE(backend.name + ": " + calls[i].Describe());
        const auto context = backend.engine->NewContext({1 << 14, 1 << 8});
        ASSERT_OK(context.status());
        const StagedCall staged(calls[i], *backend.engine);
        for (int round = 0; round < 3; ++round) EXPECT_OK(staged.Start(**context));
        EXPECT_OK((*context)->Wait());
        staged.Expect(expected[i]);
      });
    }
    for (std::thread& thread : threads) thread.join();
  }
}

}  // namespace
}  // namespace tbe::test
