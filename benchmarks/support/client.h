// These helpers imitate the request threads of a server, on either device, so that a benchmark can
// measure throughput and latency under concurrent lookups.
#pragma once

#include <memory>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "benchmarks/support/scenario.h"
#include "benchmarks/support/timing.h"
#include "tbe/engine.h"

namespace tbe::bench {

// A Client is what one request thread owns: a context and, on a GPU, a stream.
class Client {
 public:
  static absl::StatusOr<std::unique_ptr<Client>> Create(const Engine& engine,
                                                        const ContextOptions& options = {});
  ~Client();

  absl::Status Call(const Scenario& scenario, int i) {
    return scenario.Run(*context_, i % scenario.request_count(), stream_);
  }
  absl::Status Wait() { return context_->Wait(); }
  Stream stream() const { return stream_; }

 private:
  std::unique_ptr<Context> context_;
  Stream stream_ = nullptr;
};

using Clients = std::vector<std::unique_ptr<Client>>;

absl::StatusOr<Clients> NewClients(const Engine& engine, int count,
                                   const ContextOptions& options = {});

// Runs `work` on `count` new threads at once, and returns the first failure.
absl::Status OnThreads(int count, absl::FunctionRef<absl::Status(int thread)> work);

// Measures the seconds from each call until Wait returns. Each client runs on its own thread and
// takes its share of the requests, whose count must be a multiple of the count of clients. It first
// makes `warm_up` calls that are not timed. It then makes at least one timed call, and goes on
// without a pause for as long as `more` returns true.
absl::StatusOr<Samples> Latencies(const Scenario& scenario,
                                  absl::Span<const std::unique_ptr<Client>> clients, int warm_up,
                                  absl::FunctionRef<bool(int timed)> more);

}  // namespace tbe::bench
