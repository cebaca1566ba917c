// Each allocation of a call fails in turn. The call then gives an error and changes nothing, or
// does all its work without that memory.
#include <optional>

#include "absl/strings/str_cat.h"
#include "tests/refresh/fixture.h"
#include "tests/support/memory_source.h"
#include "tests/support/operator_new.h"

namespace tbe::test {
namespace {

class NoMemory : public RefreshTest {
 protected:
  void SetUp() override {
    RefreshTest::SetUp();
    if (IsSkipped() || HasFailure()) return;
    options.capacities = {{"k", 40}};
    Serve(NewModel(20));
    ExpectServed();
  }

  // `prepare` runs with all the memory it wants, and so does `succeeded`.
  void FailEachAllocation(
      absl::FunctionRef<absl::Status()> call, absl::FunctionRef<void()> succeeded = [] {},
      absl::FunctionRef<void()> prepare = [] {}) {
    if (HasFailure()) return;
    int failures = 0;
    const auto attempt = [&](const char* of, auto fail_after, auto stop_failing) {
      for (int successes = 0; !HasFailure(); ++successes) {
        SCOPED_TRACE(absl::StrCat("allocation ", successes, " of ", of));
        prepare();
        absl::Status status;
        bool threw = false;
        fail_after(successes);
        try {
          status = call();
        } catch (const std::bad_alloc&) {
          threw = true;
        }
        const bool failed = stop_failing();
        ASSERT_FALSE(threw) << "an exception left the library";
        if (status.ok()) {
          succeeded();
        } else {
          EXPECT_TRUE(failed && absl::IsResourceExhausted(status)) << status.ToString();
          ++failures;
        }
        EXPECT_EQ(engine->version(), version);
        ExpectServed();
        if (!failed) return;
      }
    };
    for (WatchedAllocator* memory : {host_memory.get(), gpu_memory.get()}) {
      if (memory == nullptr) continue;
      attempt(
          memory == host_memory.get() ? "the host's allocator" : "the GPU's allocator",
          [&](int successes) { memory->FailAfter(successes); },
          [&] { return memory->StopFailing(); });
    }
    attempt("operator new", FailNewAfter, StopFailingNew);
    EXPECT_GT(failures, 0);
  }

  absl::StatusOr<Model> Load(bool stream) const {
    LoadOptions load;
    load.stream = stream;
    load.threads = 1;
    load.allocator = host_memory;
    return Model::Load("m", load);
  }
};

TBE_AT_EVERY_SITE(NoMemory);

TEST_P(NoMemory, ForASwap) {
  for (const bool stream : {false, true}) {
    std::optional<Model> contents;
    std::optional<Model> next;
    bool used = true;
    FailEachAllocation([&] { return engine->Swap(*next).status(); },
                       [&] {
                         shadow.Swap(*contents);
                         ++version;
                         used = true;
                       },
                       [&] {
                         if (!std::exchange(used, false)) return;
                         next = contents = NewModel(random.Between(1, 40));
                         if (!stream) return;
                         Must(contents->Save("m"));
                         next = Must(Load(true));
                       });
    Update(NewChanges().Erase("k", {1000}).Put("k", {1}));
  }
}

TEST_P(NoMemory, ForStagingACommitOrARollback) {
  std::optional<Model> next;
  std::unique_ptr<StagedVersion> staged;
  Shadow other = shadow;
  const auto new_model = [&] {
    staged.reset();
    next = NewModel(random.Between(1, 40));
    other = shadow;
    other.Swap(*next);
  };
  const auto stage = [&] {
    absl::StatusOr<std::unique_ptr<StagedVersion>> result = engine->Stage(*next);
    if (result.ok()) staged = std::move(*result);
    return result.status();
  };
  const auto commit = [&] { return staged->Commit({/*keep_previous=*/true}).status(); };
  bool has_switched = true;
  const auto switched = [&] {
    std::swap(shadow, other);
    ++version;
    has_switched = true;
  };
  const auto prepare = [&](bool commits) {
    if (!std::exchange(has_switched, false)) return;
    new_model();
    Must(stage());
    if (!commits) return;
    Must(commit());
    switched();
    has_switched = false;
  };
  FailEachAllocation(stage, [] {}, new_model);
  FailEachAllocation(commit, switched, [&] { prepare(false); });
  FailEachAllocation([&] { return engine->Rollback().status(); }, switched, [&] { prepare(true); });
}

TEST_P(NoMemory, ForAnUpdate) {
  std::optional<Changes> changes;
  FailEachAllocation([&] { return engine->Update(changes->batch).status(); },
                     [&] {
                       shadow.Update(changes->batch);
                       ++version;
                     },
                     [&] {
                       const Ints keys = shadow.KeysOf("k");
                       EXPECT_EQ(StatsOf("k").keys, static_cast<int64_t>(keys.size()));
                       changes.emplace(shadow.model(), random)
                           .Floats("a", {random.Below(20), 3})
                           .Erase("k", {keys[0], keys[1]})
                           .Packed("k", {keys.back() + 1, keys.back() + 2, keys[2]});
                     });
  // No free row has been lost on the way.
  Update(NewChanges().Put("k", Range(0, 20)));
  ExpectServed();
}

TEST_P(NoMemory, ForASave) {
  const std::string path = "m";
  ASSERT_OK(ModelOf({NewTable("old", 1)}).Save(path));
  const std::string old = ReadFile(path);
  FailEachAllocation([&] { return engine->Save(path).status(); },
                     [&] {
                       EXPECT_TRUE(shadow.Matches(Must(Load(false))));
                       WriteFile(path, old);
                     },
                     [&] {
                       EXPECT_EQ(ListDirectory(), std::set<std::string>{path});
                       EXPECT_TRUE(ReadFile(path) == old);
                     });
}

TEST_P(NoMemory, ForAnEngineAContextOrTheStatistics) {
  const Model model = NewModel(20);
  const std::vector<Feature> features = {{"k"}};
  if (GetParam() == Site::kBehindGpu) {
    options.host_tables = {"a", "b", "k"};
    options.gpu_cache_bytes = kSmallCacheBytes;
  }
  const char* name = device() == Device::kCpu ? "cpu" : "cuda";
  FailEachAllocation([&] { return CreateEngine(model, name, options).status(); });
  FailEachAllocation([&] { return engine->WithFeatures(features).status(); });
  FailEachAllocation([&] { return engine->NewContext({100, 10}).status(); });
  FailEachAllocation([&] { return engine->Stats().status(); });
}

TEST_P(NoMemory, ForALookupThatFetchesItsRows) {
  options.capacities = {};
  const Model contents = NewModel(20);
  Serve(Remote(contents, 2), contents);
  const Plan plan = ShadowPlan();
  const StagedCall staged({plan, EveryId(plan), {}}, *buffers);
  FailEachAllocation([&] { return staged.Start(*context, stream.get()); },
                     [&] {
                       EXPECT_OK(context->Wait());
                       staged.ExpectAsReference();
                     },
                     [&] {
                       context = Must(engine->NewContext({100, 10}));
                       staged.ClearOutput();
                     });
}

using NoMemoryOnTheHost = NoMemory;
TBE_ON_THE_CPU(NoMemoryOnTheHost);

TEST_P(NoMemoryOnTheHost, ForALoad) {
  Must(engine->Save("m"));
  absl::StatusOr<Model> loaded;
  FailEachAllocation([&] { return (loaded = Load(false)).status(); },
                     [&] { EXPECT_TRUE(shadow.Matches(*loaded)); });
}

}  // namespace
}  // namespace tbe::test
