// This program measures how fast a CPU engine serves a table that stays on disk, beside a bare
// reader and RocksDB. The table is INT4 of dim 128. A request asks for packed rows, a sample of
// which is checked, and no request is made twice.
//
// A disk's speed may change from one second to the next. So the ways of reading take turns for
// several rounds. A figure is the median of its rounds, and so is its ratio to the first line of
// its group.
#include <sys/resource.h>

#include <atomic>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <future>
#include <iostream>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "benchmarks/disk/bare_reader.h"
#include "benchmarks/disk/rocksdb.h"
#include "benchmarks/support/synthetic.h"
#include "benchmarks/support/timing.h"
#include "tbe/status_macros.h"
#include "tbe/tbe.h"
#include "tests/disk/restricted.h"

ABSL_FLAG(std::string, directory, ".", "A directory on the disk that is to be measured.");
ABSL_FLAG(double, table_gb, 2, "The size of the table, in units of 10^9 bytes.");
ABSL_FLAG(int, ids, 4096, "The count of ids in a request.");
ABSL_FLAG(double, seconds, 1, "How long each way of reading is timed in a round.");
ABSL_FLAG(int, rounds, 5, "The count of rounds.");
ABSL_FLAG(std::string, rocksdb, "", "The path of librocksdb.so. Without it, RocksDB is left out.");

namespace tbe::bench {
namespace {

constexpr int kDim = 128;
constexpr int kRowBytes = RowBytes(RowFormat::kInt4, kDim);
constexpr RandomRows kRows = {RowFormat::kInt4, kRowBytes, 1};

// A Way is one line of the results. Its function returns a rate.
struct Way {
  std::string name;
  std::function<absl::StatusOr<double>()> measure;
};

absl::Status Compare(const char* title, const std::vector<Way>& ways) {
  std::vector<Samples> rates(ways.size());
  std::vector<Samples> ratios(ways.size());
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    for (size_t i = 0; i < ways.size(); ++i) {
      TBE_ASSIGN_OR_RETURN(rates[i].emplace_back(), Within(ways[i].measure(), ways[i].name));
      ratios[i].push_back(rates[i].back() / rates[0].back());
    }
  }
  absl::PrintF("%s\n", title);
  for (size_t i = 0; i < ways.size(); ++i) {
    absl::PrintF("  %-36s %10.0f  x %.2f\n", ways[i].name, Median(rates[i]), Median(ratios[i]));
  }
  return absl::OkStatus();
}

int64_t PeakMiB() {
  rusage usage = {};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss >> 10;
}

class DiskTable {
 public:
  using Fetch = std::function<absl::Status(absl::Span<const int32_t> ids, uint8_t* out)>;

  explicit DiskTable(std::string directory)
      : directory_(std::move(directory)),
        path_(directory_ + "/model.tbe"),
        rows_(static_cast<int64_t>(absl::GetFlag(FLAGS_table_gb) * 1e9) / kRowBytes) {}

  absl::Status Write() const {
    Table table = {"items", {nullptr, rows_, kDim, kRowBytes, RowFormat::kInt4}};
    table.read = [](int64_t first, int64_t count, uint8_t* out) {
      for (int64_t i = 0; i < count; ++i) kRows.StoreRow(first + i, out + i * kRowBytes);
      return absl::OkStatus();
    };
    TBE_ASSIGN_OR_RETURN(const Model model, Model::FromTables({table}));
    return model.Save(path_);
  }

  absl::Status CompareOpening() const {
    const auto rate = [&](const std::function<absl::Status()>& read_all) {
      return [this, read_all]() -> absl::StatusOr<double> {
        const Clock::time_point start = Clock::now();
        TBE_RETURN_IF_ERROR(read_all());
        return static_cast<double>(bytes()) * 1e-6 / SecondsSince(start);
      };
    };
    const auto bare = [&] {
      constexpr int kBytes = 1 << 20;
      int64_t offset = -kBytes;
      return ReadBare(path_, 8, kBytes, [&] {
        return (offset += kBytes) < bytes() ? std::optional(offset) : std::nullopt;
      });
    };
    Fetch opened;  // Closing it is not timed.
    const auto open = [&] {
      TBE_ASSIGN_OR_RETURN(opened, Open(0, true));
      return absl::OkStatus();
    };
    const auto close_and_open = [&] {
      opened = nullptr;
      return rate(open)();
    };
    return Compare("Reading the whole table, in MB a second",
                   {{"bare, 8 reads of 1 MiB at once", rate(bare)},
                    {"tbe opens and verifies it", close_and_open}});
  }

  absl::Status CompareSkewed() {
    const int64_t cache_bytes = bytes() / 10;
    TBE_ASSIGN_OR_RETURN(const Fetch uncached, Open(0));
    TBE_ASSIGN_OR_RETURN(const Fetch cached, Open(cache_bytes));
    // The cache is warm once it has taken in several times as many ids as it holds rows.
    for (const int64_t start = next_id_; next_id_ - start < rows_;) {
      TBE_RETURN_IF_ERROR(Rate(cached, true, 4).status());
    }
    TBE_RETURN_IF_ERROR(
        Compare("Skewed ids, in ids a second",
                {{"tbe without a cache", [&] { return Rate(uncached, true); }},
                 {"tbe, caching a tenth of the bytes", [&] { return Rate(cached, true); }}}));
    absl::PrintF("  The cache has %d MiB, and the process has had at most %d MiB.\n",
                 cache_bytes >> 20, PeakMiB());
    return absl::OkStatus();
  }

  absl::Status CompareUniform() {
    TBE_ASSIGN_OR_RETURN(const Fetch with_ring, Open(0));
    absl::StatusOr<Fetch> by_threads;
    test::WithRefusals({/*io_uring=*/true}, [&] { by_threads = Open(0); });
    TBE_RETURN_IF_ERROR(by_threads.status());
    std::vector<Way> ways = {
        {"bare io_uring, 4 KiB at depth 128", [&] { return BareRate(); }},
        {"tbe, 1 caller", [&] { return Rate(with_ring, false); }},
        {"tbe, 4 callers", [&] { return Rate(with_ring, false, 4); }},
        {"tbe without io_uring, 1 caller", [&] { return Rate(*by_threads, false); }}};

    std::unique_ptr<RocksDb> database;
    const Fetch multi_get = [&](auto ids, uint8_t* out) { return database->MultiGet(ids, out); };
    if (const std::string library = absl::GetFlag(FLAGS_rocksdb); !library.empty()) {
      TBE_ASSIGN_OR_RETURN(database, RocksDb::Create(library, directory_ + "/db", kRows, rows_));
      // Its callers share a request, because each waits for its own reads one by one.
      for (const int callers : {1, 16, 64, 128}) {
        ways.push_back({absl::StrCat("RocksDB MultiGet, callers: ", callers),
                        [&, callers] { return Rate(multi_get, false, callers, callers); }});
      }
    }
    return Compare("Uniform ids with no cache, in rows a second", ways);
  }

 private:
  int64_t bytes() const { return rows_ * kRowBytes; }

  absl::StatusOr<Fetch> Open(int64_t cache_bytes, bool verify = false) const {
    CpuOptions options = {{}, /*threads=*/1};
    options.disk = {{"items"}, std::nullopt, cache_bytes, std::chrono::minutes(1)};
    options.log = [](absl::string_view /*line*/) {};
    TBE_ASSIGN_OR_RETURN(const std::shared_ptr<Engine> engine,
                         CpuEngine::Create(test::Streamed(path_, verify), options));
    return [engine](absl::Span<const int32_t> ids, uint8_t* out) {
      const auto count = static_cast<int32_t>(ids.size());
      TBE_ASSIGN_OR_RETURN(const auto context, engine->NewContext({count, 1}));
      return context->GatherPacked({{ids.data(), count}, {}, {&count, 1}},
                                   {out, int64_t{count} * kRowBytes});
    };
  }

  absl::StatusOr<double> BareRate() {
    constexpr int kBlock = 4096;
    const Clock::time_point start = Clock::now();
    const double seconds = absl::GetFlag(FLAGS_seconds);
    const int64_t first = next_id_;
    TBE_RETURN_IF_ERROR(ReadBare(path_, 128, kBlock, [&]() -> std::optional<int64_t> {
      if (SecondsSince(start) > seconds) return std::nullopt;
      return RandomBits(2, next_id_++) % (bytes() / kBlock) * kBlock;
    }));
    return static_cast<double>(next_id_ - first) / SecondsSince(start);
  }

  // Each of the callers fetches one of so many `parts` of a request at a time.
  absl::StatusOr<double> Rate(const Fetch& fetch, bool zipf, int callers = 1, int parts = 1) {
    const IdSource source = {rows_, zipf, 3};
    const int count = std::max(absl::GetFlag(FLAGS_ids) / parts, 1);
    const Clock::time_point start = Clock::now();
    const auto call = [&] {
      std::vector<int32_t> ids(count);
      std::vector<uint8_t> out(int64_t{count} * kRowBytes);
      std::vector<uint8_t> expected(kRowBytes);
      while (SecondsSince(start) < absl::GetFlag(FLAGS_seconds)) {
        int64_t position = next_id_.fetch_add(count);
        for (int32_t& id : ids) id = source.Id(position++);
        TBE_RETURN_IF_ERROR(fetch(ids, out.data()));
        for (int64_t i = 0; i < count; i += 61) {
          kRows.StoreRow(ids[i], expected.data());
          if (std::equal(expected.begin(), expected.end(), &out[i * kRowBytes])) continue;
          return absl::InternalError(absl::StrCat("row ", ids[i], " is wrong"));
        }
      }
      return absl::OkStatus();
    };
    const int64_t first = next_id_;
    std::vector<std::future<absl::Status>> calls(callers);
    for (auto& each : calls) each = std::async(std::launch::async, call);
    for (auto& each : calls) TBE_RETURN_IF_ERROR(each.get());
    return static_cast<double>(next_id_ - first) / SecondsSince(start);
  }

  const std::string directory_;
  const std::string path_;
  const int64_t rows_;
  std::atomic<int64_t> next_id_ = 0;  // So many random ids have been drawn.
};

absl::Status Main() {
  std::string directory = absl::GetFlag(FLAGS_directory) + "/tbe-benchmark-XXXXXX";
  if (mkdtemp(directory.data()) == nullptr) return absl::ErrnoToStatus(errno, directory);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(directory); };
  DiskTable table(directory);
  TBE_RETURN_IF_ERROR(table.Write());
  TBE_RETURN_IF_ERROR(table.CompareOpening());
  TBE_RETURN_IF_ERROR(table.CompareSkewed());  // RocksDB comes later, as it would add to the peak.
  return table.CompareUniform();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  const absl::Status status = tbe::bench::Main();
  if (!status.ok()) std::cerr << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
