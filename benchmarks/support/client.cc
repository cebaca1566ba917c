// This file implements the request threads that client.h declares for the benchmarks.
#include "benchmarks/support/client.h"

#include <future>
#include <utility>

#include "benchmarks/support/gpu_harness.h"
#include "tbe/status_macros.h"

namespace tbe::bench {

absl::StatusOr<std::unique_ptr<Client>> Client::Create(const Engine& engine,
                                                       const ContextOptions& options) {
  auto client = std::make_unique<Client>();
  TBE_ASSIGN_OR_RETURN(client->context_, engine.NewContext(options));
  if (engine.gpu()) {
    TBE_RETURN_IF_ERROR(
        CudaStatus(cudaStreamCreateWithFlags(&client->stream_, cudaStreamNonBlocking)));
  }
  return client;
}

Client::~Client() {
  context_.reset();
  if (stream_ != nullptr) cudaStreamDestroy(stream_);
}

absl::StatusOr<Clients> NewClients(const Engine& engine, int count, const ContextOptions& options) {
  Clients clients(count);
  for (auto& client : clients) {
    TBE_ASSIGN_OR_RETURN(client, Client::Create(engine, options));
  }
  return clients;
}

absl::Status OnThreads(int count, absl::FunctionRef<absl::Status(int thread)> work) {
  std::vector<std::future<absl::Status>> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::async(std::launch::async, work, i);
  absl::Status status;
  for (auto& thread : threads) status.Update(thread.get());
  return status;
}

absl::StatusOr<Samples> Latencies(const Scenario& scenario,
                                  absl::Span<const std::unique_ptr<Client>> clients, int warm_up,
                                  absl::FunctionRef<bool(int timed)> more) {
  const int count = static_cast<int>(clients.size());
  std::vector<Samples> of_client(count);
  TBE_RETURN_IF_ERROR(OnThreads(count, [&](int thread) {
    Client& client = *clients[thread];
    Samples samples;
    for (int i = 0; i <= warm_up || more(i - warm_up); ++i) {
      const Clock::time_point start = Clock::now();
      TBE_RETURN_IF_ERROR(client.Call(scenario, thread + i * count));
      TBE_RETURN_IF_ERROR(client.Wait());
      if (i >= warm_up) samples.push_back(SecondsSince(start));
    }
    of_client[thread] = std::move(samples);
    return absl::OkStatus();
  }));
  Samples all;
  for (const Samples& samples : of_client) all.insert(all.end(), samples.begin(), samples.end());
  return all;
}

}  // namespace tbe::bench
