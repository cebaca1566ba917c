// This program measures how long it takes to load and verify a model file that is in the page
// cache. It writes the file to $TMPDIR, with the 32 tables of the workload pool-int4.
//
// - load times Model::Load.
// - stream/... times a load with LoadOptions::stream, and the creation of an engine from it.
// - swap/... times such a load and Engine::Swap, which also frees the old tables.
//
// A figure is the median of five rounds. The first round is also shown on its own, because a
// virtual machine may be slow to touch memory for the first time. `host_growth_MiB` is the most
// that the resident host memory grew in any round.
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <fstream>
#include <future>
#include <iostream>
#include <optional>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "benchmarks/support/gpu_harness.h"
#include "benchmarks/support/suite.h"
#include "benchmarks/support/timing.h"
#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"
#include "tbe/status_macros.h"

ABSL_FLAG(int, threads, 2, "Threads that read and verify; 0 means one for each usable core.");
ABSL_FLAG(int64_t, file_mib, 2048, "The size of the model, up to 4150.");

namespace tbe::bench {
namespace {

int64_t ResidentBytes() {
  int64_t mapped = 0;
  int64_t resident = 0;
  std::ifstream("/proc/self/statm") >> mapped >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

// Samples the resident memory every 2 ms until `done` is ready, and returns the peak. The peak that
// Linux records would include the memory of the setup.
int64_t PeakResidentBytes(const std::future<absl::Status>& done) {
  int64_t peak = 0;
  while (done.wait_for(std::chrono::milliseconds(2)) != std::future_status::ready) {
    peak = std::max(peak, ResidentBytes());
  }
  return std::max(peak, ResidentBytes());
}

Workload FileWorkload() {
  return Shrink(*FindWorkload("pool-int4"), absl::GetFlag(FLAGS_file_mib) << 20);
}

absl::StatusOr<Model> Load(const std::string& path, bool stream) {
  LoadOptions options;
  options.stream = stream;
  options.threads = absl::GetFlag(FLAGS_threads);
  return Model::Load(path, options);
}

absl::StatusOr<std::unique_ptr<Engine>> NewEngine(const Model& model, const Device& device) {
  if (device.gpu()) {
    CudaOptions options;
    options.placement.threads = absl::GetFlag(FLAGS_threads);
    return CudaEngine::Create(model, options);
  }
  CpuOptions options;
  options.threads = absl::GetFlag(FLAGS_threads);
  return CpuEngine::Create(model, options);
}

// Times several rounds of `load`, and reports them. `release` runs before each round, and is not
// timed.
absl::Status TimeRounds(absl::FunctionRef<void()> release, absl::FunctionRef<absl::Status()> load,
                        benchmark::State& state) {
  constexpr int kRounds = 5;
  Samples seconds;
  int64_t growth = 0;
  for (int round = 0; round < kRounds; ++round) {
    release();
    const int64_t before = ResidentBytes();
    std::future<absl::Status> loaded = std::async(std::launch::async, [&] {
      const Clock::time_point start = Clock::now();
      absl::Status status = load();
      seconds.push_back(SecondsSince(start));
      return status;
    });
    growth = std::max(growth, PeakResidentBytes(loaded) - before);
    TBE_RETURN_IF_ERROR(loaded.get());
  }
  const double gigabytes = static_cast<double>(TableBytes(FileWorkload())) * 1e-9;
  ReportSeconds(state, Median(seconds));
  state.counters["GB/s"] = gigabytes / Median(seconds);
  state.counters["first_GB/s"] = gigabytes / seconds[0];
  state.counters["host_growth_MiB"] = static_cast<double>(growth) / (1 << 20);
  return absl::OkStatus();
}

class ModelFile {
 public:
  static absl::StatusOr<ModelFile> Write(std::string path) {
    TBE_ASSIGN_OR_RETURN(auto saved, Scenario::Create(FileWorkload(), HostDevice(), {1}));
    TBE_RETURN_IF_ERROR(saved->model().Save(path));
    // Loading the file once puts it in the page cache.
    TBE_RETURN_IF_ERROR(Load(path, false).status());
    return ModelFile(std::move(path), std::move(saved));
  }

  absl::Status MeasureLoad(benchmark::State& state) const {
    std::optional<Model> model;
    const auto load = [&] {
      TBE_ASSIGN_OR_RETURN(model, Load(path_, false));
      return absl::OkStatus();
    };
    TBE_RETURN_IF_ERROR(TimeRounds([&] { model.reset(); }, load, state));
    TBE_ASSIGN_OR_RETURN(const auto engine, NewEngine(*model, HostDevice()));
    return Check(*engine, HostDevice());
  }

  absl::Status MeasureStream(Device& device, benchmark::State& state) const {
    std::unique_ptr<Engine> engine;
    const auto stream = [&] {
      TBE_ASSIGN_OR_RETURN(engine, Stream(device));
      return absl::OkStatus();
    };
    TBE_RETURN_IF_ERROR(TimeRounds([&] { engine.reset(); }, stream, state));
    return Check(*engine, device);
  }

  absl::Status MeasureSwap(Device& device, benchmark::State& state) const {
    TBE_ASSIGN_OR_RETURN(const auto engine, Stream(device));
    const auto swap = [&] {
      TBE_ASSIGN_OR_RETURN(const Model model, Load(path_, true));
      return engine->Swap(model).status();
    };
    TBE_RETURN_IF_ERROR(TimeRounds([] {}, swap, state));
    return Check(*engine, device);
  }

 private:
  ModelFile(std::string path, std::unique_ptr<Scenario> saved)
      : path_(std::move(path)), saved_(std::move(saved)) {}

  absl::StatusOr<std::unique_ptr<Engine>> Stream(const Device& device) const {
    TBE_ASSIGN_OR_RETURN(const Model model, Load(path_, true));
    return NewEngine(model, device);
  }

  absl::Status Check(const Engine& engine, Device& device) const {
    ScenarioOptions options = {1};
    options.tables_of = saved_.get();
    TBE_ASSIGN_OR_RETURN(const auto scenario,
                         Scenario::Create(saved_->workload(), device, options));
    TBE_ASSIGN_OR_RETURN(const auto context, engine.NewContext());
    TBE_RETURN_IF_ERROR(scenario->Run(*context, 0));
    TBE_RETURN_IF_ERROR(context->Wait());
    return scenario->Check(0);
  }

  std::string path_;
  std::unique_ptr<Scenario> saved_;
};

void RegisterOn(const ModelFile& file, Device& device, const char* name) {
  Register(absl::StrCat("stream/", name),
           [&](benchmark::State& state) { return file.MeasureStream(device, state); });
  Register(absl::StrCat("swap/", name),
           [&](benchmark::State& state) { return file.MeasureSwap(device, state); });
}

absl::StatusOr<int> Main() {
  if (absl::GetFlag(FLAGS_file_mib) < 1) return InvalidArgument("--file_mib must be positive");
  std::error_code error;
  std::string directory = std::filesystem::temp_directory_path(error) / "tbe-load-XXXXXX";
  if (error) return absl::ErrnoToStatus(error.value(), "no temporary directory");
  if (mkdtemp(directory.data()) == nullptr) return absl::ErrnoToStatus(errno, directory);
  const absl::Cleanup remove = [&] { std::filesystem::remove_all(directory, error); };

  TBE_ASSIGN_OR_RETURN(const ModelFile file, ModelFile::Write(directory + "/model.tbe"));
  Register("load", [&](benchmark::State& state) { return file.MeasureLoad(state); });
  RegisterOn(file, HostDevice(), "cpu");
  const std::unique_ptr<GpuHarness> gpu = GpuHarness::CreateOrSayWhyNot();
  if (gpu != nullptr) RegisterOn(file, *gpu, "cuda");
  return RunRegistered();
}

}  // namespace
}  // namespace tbe::bench

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  absl::ParseCommandLine(argc, argv);
  const absl::StatusOr<int> exit_status = tbe::bench::Main();
  if (!exit_status.ok()) std::cerr << exit_status.status().message() << "\n";
  return exit_status.value_or(1);
}
