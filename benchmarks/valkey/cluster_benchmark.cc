// This program measures how fast packed rows can be fetched from Valkey. It compares a CPU engine
// on a published model with the plain alternative, which is a key for each row, read with MGET. It
// starts its own servers on loopback, taking valkey-server from TBE_VALKEY_SERVER or PATH, and it
// checks every row that it fetches.
#include <algorithm>
#include <chrono>
#include <cstring>
#include <functional>
#include <future>
#include <iostream>
#include <memory>
#include <numeric>
#include <string>
#include <vector>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "benchmarks/support/synthetic.h"
#include "benchmarks/valkey/row_keys.h"
#include "tbe/cpu/engine.h"
#include "tbe/internal/util/exceptions.h"
#include "tbe/status_macros.h"
#include "tbe/valkey/publish.h"
#include "tests/valkey/certificates.h"
#include "tests/valkey/servers.h"

ABSL_FLAG(int64_t, rows, 2'000'000, "The rows of the INT4 table.");
ABSL_FLAG(int, dim, 128, "The dim of the table.");
ABSL_FLAG(int, ids, 4096, "The ids in a request.");
ABSL_FLAG(int, threads, 1, "Client threads, each of which makes one request after another.");
ABSL_FLAG(int, primaries, 3, "The primaries of the cluster.");
ABSL_FLAG(bool, tls, false, "Whether the client and the servers use TLS.");
ABSL_FLAG(double, cache, 0.1, "The size of the client's cache, as a share of the table's bytes.");
ABSL_FLAG(double, seconds, 2, "How long each line is timed. A warm-up of half that comes first.");

namespace tbe::bench {
namespace {

using Clock = std::chrono::steady_clock;
using Gather =
    std::function<absl::Status(const std::vector<int32_t>& ids, std::vector<uint8_t>& out)>;

double SecondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Makes requests for `seconds`, and returns the seconds that each took. Drawing the ids and
// checking the rows are not timed.
absl::StatusOr<std::vector<double>> Serve(const Gather& gather, const TableLayout& table,
                                          IdSource source, double seconds) {
  const size_t bytes = table.row_bytes();
  std::vector<int32_t> ids(absl::GetFlag(FLAGS_ids));
  std::vector<uint8_t> out(ids.size() * bytes);
  std::vector<double> times;
  int64_t position = 0;
  for (const Clock::time_point start = Clock::now(); SecondsSince(start) < seconds;) {
    for (int32_t& id : ids) id = source.Id(position++);
    const Clock::time_point before = Clock::now();
    TBE_RETURN_IF_ERROR(gather(ids, out));
    times.push_back(SecondsSince(before));
    for (size_t i = 0; i < ids.size(); ++i) {
      if (std::memcmp(&out[i * bytes], table.row(ids[i]), bytes) != 0)
        return absl::InternalError("a row is wrong");
    }
  }
  return times;
}

class Benchmark {
 public:
  Benchmark(const Model& model, int primaries)
      : model_(model),
        table_(model.tables()[0].layout),
        servers_(primaries, 0,
                 absl::GetFlag(FLAGS_tls) ? authority_.ServerFlags() : test::Strings{}) {}

  absl::Status Run() {
    absl::PrintF("\n%d node(s)\n", servers_.primaries());
    TBE_RETURN_IF_ERROR(Hold("tbe", [&] { return Publish(model_, address_).status(); }));
    TBE_ASSIGN_OR_RETURN(const valkey::Address parsed, valkey::ParseAddress(address_));
    RowKeys row_keys(parsed, servers_.primaries() > 1, table_);
    TBE_RETURN_IF_ERROR(Hold("MGET", [&] { return row_keys.Store(); }));

    absl::PrintF("%-8s %-11s %9s %8s %8s %16s %13s\n", "ids", "way", "M rows/s", "p50 ms", "p99 ms",
                 "server ns a row", "bytes a row");
    const Gather mget = [&](const auto& ids, auto& out) {
      return row_keys.Gather(ids, out.data());
    };
    for (const bool zipf : {false, true}) {
      TBE_RETURN_IF_ERROR(Measure("MGET", std::vector(threads_, mget), zipf));
      TBE_RETURN_IF_ERROR(MeasureEngine("tbe", 0, zipf));
      TBE_RETURN_IF_ERROR(MeasureEngine("tbe, cache", absl::GetFlag(FLAGS_cache), zipf));
    }
    return absl::OkStatus();
  }

 private:
  absl::Status Hold(const char* way, const std::function<absl::Status()>& store) {
    const int64_t before = servers_.UsedMemory();
    const Clock::time_point start = Clock::now();
    TBE_RETURN_IF_ERROR(store());
    const double seconds = SecondsSince(start);
    const double bytes = table_.bytes();
    absl::PrintF("%-5s holds %.3f times the table's bytes, stored at %.0f MB/s\n", way,
                 (servers_.UsedMemory() - before) / bytes, bytes / seconds / 1e6);
    return absl::OkStatus();
  }

  double Total(std::initializer_list<const char*> fields) {
    double total = 0;
    for (int i = 0; i < servers_.primaries(); ++i) {
      for (const char* field : fields) total += std::stod(servers_.primary(i).Info(field));
    }
    return total;
  }

  absl::Status MeasureEngine(const char* way, double cache_share, bool zipf) {
    LoadOptions options;
    options.remote_cache_bytes = static_cast<int64_t>(cache_share * table_.bytes());
    TBE_ASSIGN_OR_RETURN(const Model model, Model::Load(address_, options));
    TBE_ASSIGN_OR_RETURN(const auto engine, CpuEngine::Create(model, {{}, /*threads=*/1}));
    const std::vector<int32_t> lengths = {absl::GetFlag(FLAGS_ids)};
    std::vector<Gather> clients;
    for (int i = 0; i < threads_; ++i) {
      TBE_ASSIGN_OR_RETURN(const std::shared_ptr<Context> context,
                           engine->NewContext({lengths[0], 1}));
      clients.emplace_back([context, &lengths](const auto& ids, auto& out) {
        return context->GatherPacked({ids, {}, lengths},
                                     {out.data(), static_cast<int64_t>(out.size())});
      });
    }
    return Measure(way, clients, zipf);
  }

  // Runs each client on a thread of its own, and returns the times of each one's requests.
  absl::StatusOr<std::vector<std::vector<double>>> ServeAll(const std::vector<Gather>& clients,
                                                            bool zipf, double seconds) {
    std::vector<std::future<absl::StatusOr<std::vector<double>>>> running;
    running.reserve(clients.size());
    for (const Gather& client : clients) {
      running.push_back(std::async(std::launch::async, Serve, client, table_,
                                   IdSource{table_.rows, zipf, ++seed_}, seconds));
    }
    std::vector<std::vector<double>> times;
    for (auto& one : running) {
      TBE_ASSIGN_OR_RETURN(times.emplace_back(), one.get());
    }
    return times;
  }

  absl::Status Measure(const char* way, const std::vector<Gather>& clients, bool zipf) {
    const auto cpu = [&] { return Total({"used_cpu_user", "used_cpu_sys"}); };
    const auto traffic = [&] { return Total({"total_net_input_bytes", "total_net_output_bytes"}); };
    const double seconds = absl::GetFlag(FLAGS_seconds);
    const double ids = absl::GetFlag(FLAGS_ids);
    TBE_RETURN_IF_ERROR(ServeAll(clients, zipf, seconds / 2).status());
    const double cpu_before = cpu();
    const double traffic_before = traffic();
    TBE_ASSIGN_OR_RETURN(const auto by_thread, ServeAll(clients, zipf, seconds));
    double rate = 0;
    std::vector<double> all;
    for (const std::vector<double>& times : by_thread) {
      rate += ids * times.size() / std::accumulate(times.begin(), times.end(), 0.0);
      all.insert(all.end(), times.begin(), times.end());
    }
    std::sort(all.begin(), all.end());
    const double rows = ids * all.size();
    absl::PrintF("%-8s %-11s %9.2f %8.2f %8.2f %16.0f %13.0f\n", zipf ? "skewed" : "uniform", way,
                 rate / 1e6, all[all.size() / 2] * 1e3, all[all.size() * 99 / 100] * 1e3,
                 (cpu() - cpu_before) / rows * 1e9, (traffic() - traffic_before) / rows);
    return absl::OkStatus();
  }

  const Model& model_;
  const TableLayout table_;
  const int threads_ = absl::GetFlag(FLAGS_threads);
  test::Authority authority_;
  const test::ScopedVariable roots_{valkey::kRootsVariable, authority_.certificate()};
  test::Servers servers_;
  const std::string address_ = servers_.Address("model");
  uint64_t seed_ = 0;
};

absl::Status Main() {
  const int64_t rows = absl::GetFlag(FLAGS_rows);
  const int dim = absl::GetFlag(FLAGS_dim);
  if (rows < 1 || rows > INT32_MAX || dim < 1 || dim > kMaxDim || absl::GetFlag(FLAGS_ids) < 1 ||
      absl::GetFlag(FLAGS_threads) < 1 || absl::GetFlag(FLAGS_primaries) < 1 ||
      !(absl::GetFlag(FLAGS_seconds) > 0)) {
    return InvalidArgument("a flag is out of range");
  }
  const RandomRows source = {RowFormat::kInt4, RowBytes(RowFormat::kInt4, dim), 1};
  TBE_ASSIGN_OR_RETURN(const Buffer memory, Buffer::Allocate(rows * source.row_bytes));
  for (int64_t row = 0; row < rows; ++row)
    source.StoreRow(row, memory.data() + row * source.row_bytes);
  TBE_ASSIGN_OR_RETURN(
      const Model model,
      Model::FromTables({{"t", {memory.data(), rows, dim, source.row_bytes, source.format}}}));
  absl::PrintF("%d rows of %d bytes; %d thread(s), %d ids a request\n", rows, source.row_bytes,
               absl::GetFlag(FLAGS_threads), absl::GetFlag(FLAGS_ids));
  TBE_RETURN_IF_ERROR(Benchmark(model, 1).Run());
  return Benchmark(model, absl::GetFlag(FLAGS_primaries)).Run();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = tbe::CatchExceptions(tbe::bench::Main);
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
