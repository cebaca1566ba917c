// Replays without brackets that race with swaps and updates.
#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <set>

#include "tbe/status_macros.h"
#include "tests/refresh/fixture.h"

namespace tbe::test {
namespace {

constexpr int kRows = 2000;
constexpr int kDim = 8;

// In version N, every element of both tables is N. So a torn lookup has two values in its output.
class PlainReplays : public RefreshTest {
 protected:
  static Model Stamped(int64_t stamp) {
    const std::vector<float> floats(int64_t{kRows} * kDim, static_cast<float>(stamp));
    const auto table = [&](const char* name) {
      return Must(QuantizeTable(name, {floats.data(), kRows, kDim}, {RowFormat::kFp32}));
    };
    return ModelOf({table("a"), table("b")});
  }

  void Restamp(bool swaps) {
    const int64_t next = acknowledged + 1;
    const std::vector<float> floats(int64_t{kRows} * kDim, static_cast<float>(next));
    const Ints ids = Range(0, kRows);
    const auto change = [&](const char* name) {
      return RowChange::Floats(name, ids, {floats.data(), kRows, kDim});
    };
    ASSERT_EQ(
        Must(swaps ? engine->Swap(Stamped(next)) : engine->Update({change("a"), change("b")})),
        next);
    acknowledged = next;
  }

  // Replays a graph of `count` ids until `done`. The graph has several lookups in a row, which
  // leave a writer only the shortest gaps. Returns how many versions it saw.
  int ReplayUntilDone(bool pools, int64_t count) {
    constexpr int64_t kLookupCount = 4;
    std::unique_lock one_at_a_time(setup_mutex);  // CUDA forbids much while any thread captures
    const auto own = Must(engine->NewContext());
    const OwnStream on;
    std::vector<int32_t> ids(count);
    for (int64_t i = 0; i < count; ++i) ids[i] = static_cast<int32_t>(i * 7 % kRows);
    const GuardedBuffer gpu_ids(*buffers, ids.data(), count * 4, 0);
    const Ints offsets = Range(0, count + 1);
    const GuardedBuffer gpu_offsets(*buffers, offsets.data(), (count + 1) * 8, 0);
    const Request request = {{reinterpret_cast<const int32_t*>(gpu_ids.data()), count},
                             {reinterpret_cast<const int64_t*>(gpu_offsets.data()), count + 1}};
    const int64_t size = count * kDim;
    const Buffer gpu_out = Must(buffers->Allocate(kLookupCount * size * 4));
    const Graph graph(on.get(), [&] {
      for (int64_t i = 0; i < kLookupCount; ++i) {
        const Output out(gpu_out.data() + i * size * 4, size, FloatType::kF32);
        TBE_RETURN_IF_ERROR(pools ? own->Pooled(request, out, on.get())
                                  : own->Sequence(request, out, on.get()));
      }
      return absl::OkStatus();
    });
    ++ready;
    one_at_a_time.unlock();

    std::vector<float> out(kLookupCount * size);
    std::set<float> seen;
    while (!done && !HasFailure()) {
      auto least = static_cast<float>(acknowledged);
      for (int i = 0; i < 8; ++i) graph.Replay(on.get());
      EXPECT_OK(own->Wait());
      EXPECT_OK(buffers->Copy(out.data(), gpu_out.data(), gpu_out.size()));
      for (auto first = out.begin(); first != out.end(); first += size) {
        EXPECT_TRUE(std::equal(first + 1, first + size, first)) << "a lookup saw two versions";
        EXPECT_GE(*first, least);
        seen.insert(least = *first);
      }
    }
    return static_cast<int>(seen.size());
  }

  std::atomic<int64_t> acknowledged = 1;
  std::mutex setup_mutex;
  std::atomic<int> ready = 0;
  std::atomic<bool> done = false;
};

TBE_ON_THE_GPU(PlainReplays);

// The large requests have more blocks than fit the GPU, so those that wait for a writer can keep
// another lookup from finishing.
TEST_P(PlainReplays, SeeWholeVersionsAndNoneOlderThanTheLastAcknowledged) {
  Serve(Stamped(1));
  std::list<std::future<int>> readers;
  for (const int64_t count : {2000, 400000}) {
    for (const bool pools : {false, true}) {
      readers.push_back(std::async(std::launch::async,
                                   [this, pools, count] { return ReplayUntilDone(pools, count); }));
    }
  }
  EXPECT_TRUE(Eventually([&] { return ready == 4; }));
  for (int i = 0; i < 3000 && !HasFailure(); ++i) Restamp(i % 5 == 0);
  done = true;
  for (std::future<int>& reader : readers) EXPECT_GT(reader.get(), 2);
  EXPECT_EQ(Stats().old_versions, 0);
}

}  // namespace
}  // namespace tbe::test
