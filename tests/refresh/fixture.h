// An engine, and beside it a shadow of what it ought to serve.
#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "tests/files/files.h"
#include "tests/refresh/shadow.h"
#include "tests/refresh/site.h"
#include "tests/refresh/watched_allocator.h"
#include "tests/support/call.h"
#include "tests/support/status.h"
#include "tests/support/streams.h"

namespace tbe::test {

inline constexpr ContextOptions kStrict = {1 << 17, 1 << 12};
inline constexpr ContextOptions kSkipping = {1 << 17, 1 << 12, BadIds::kSkip};

Model ModelOf(std::vector<Table> tables);

// `count` ids from `first` on.
Ints Range(int64_t first, int64_t count);

// For what another thread does. The patience is far more than a loaded machine needs.
bool Eventually(absl::FunctionRef<bool()> condition);

// Gives it a moment in which to finish wrongly.
template <typename T>
bool IsStillRunning(const std::future<T>& work) {
  return work.wait_for(std::chrono::milliseconds(50)) == std::future_status::timeout;
}

class RefreshTest : public InEmptyDirectory, public testing::WithParamInterface<Site> {
 protected:
  void SetUp() override;

  // Fails the test if memory is left over.
  void TearDown() override;

  Device device() const { return DeviceOf(GetParam()); }

  // In `host_memory`, and open to updates.
  Table NewTable(std::string name, int64_t rows, RowFormat format = RowFormat::kInt4, int dim = 16,
                 int stride = 0);
  Table NewKeyedTable(std::string name, const Ints& keys);

  // Tables "a" and "b" of so many rows, and "k" with so many keys.
  Model NewModel(int64_t rows);

  // Makes `engine`, with `options`, and `context`. `contents` has the rows if `model` does not.
  void Serve(const Model& model) { Serve(model, model); }
  void Serve(const Model& model, const Model& contents);

  // These must succeed with the next version. The shadow follows.
  void Swap(const Model& model) { Swap(model, model); }
  void Swap(const Model& model, const Model& contents);
  void Update(const Changes& changes);
  Changes NewChanges() { return {shadow.model(), random}; }

  // Looks up every id in each way, and expects the shadow's rows and `version`.
  void ExpectServed() { ExpectServed(*context, options.features); }
  void ExpectServed(Context& through, const std::vector<Feature>& features = {});

  // Expects the error, and that the engine serves what it did.
  void ExpectRefused(const absl::StatusOr<int64_t>& result, absl::StatusCode code,
                     absl::string_view words);

  // A bag for each feature, with every id of its table.
  Batch EveryId(const Plan& plan) const;
  Plan ShadowPlan() const { return Must(Plan::Create(shadow.model(), options.features)); }

  // Where the engine has a table's rows, and whether rows that it had there are yet to be freed.
  const uint8_t* AddressOf(const std::string& table) const;
  bool IsAllocated(const void* rows) const;
  int64_t LiveBytes() const;

  EngineStats Stats() const { return Must(engine->Stats()); }
  TableStats StatsOf(const std::string& table) const;
  bool HasLogged(absl::string_view words);

  Random random{1};
  std::shared_ptr<WatchedAllocator> host_memory;
  std::shared_ptr<WatchedAllocator> gpu_memory;  // null on the CPU
  std::unique_ptr<Engine> buffers;               // for those of lookups. It never waits to free one
  OwnStream stream{Device::kCpu};

  DeviceOptions options;
  std::unique_ptr<Engine> engine;
  std::unique_ptr<Context> context;
  Shadow shadow;
  int64_t version = 0;

 private:
  std::mutex log_mutex_;
  std::string log_;
};

}  // namespace tbe::test
