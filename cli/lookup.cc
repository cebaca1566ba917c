// This file is the command `tbe lookup`, which looks up a request from a file and saves the output.
#include <algorithm>
#include <chrono>
#include <iostream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "cli/commands.h"
#include "cli/features.h"
#include "cli/terminal.h"
#include "tbe/device/select.h"
#include "tbe/file/request_file.h"
#include "tbe/internal/file/file_kind.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/internal/rows/host_allocation.h"
#include "tbe/prometheus.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

constexpr char kHelp[] = R"(usage: tbe lookup MODEL REQUEST OUT [--pooling=POOLING] [flags]

Looks up the ids of REQUEST in MODEL. REQUEST and OUT are safetensors files. MODEL is a file, or an
address that `tbe publish` has filled.

For T features and B samples, REQUEST holds `indices`, feature by feature, and `offsets` [T * B + 1]
or `lengths` [T * B], all integers. Id -1 is a pruned row. It may also hold `weights`, a float for
each id; `batch_sizes` [T], each feature's own count of bags; and `inverse_indices` [T, samples],
the bag that each sample takes.

OUT holds `output`, with a row for each sample, or for each id if every pooling is none. If those
rows differ in dim, or with --expand=false, it holds `output.0`, `output.1` and so on instead, one
for each feature.

  --features=a,b,a    each feature's table. Default: the features that MODEL stores, or else each
                      table once, in byte order of the names, unless that order is in doubt
  --features_file=F   the features with their options, as described below
  --pooling=POOLING   sum, mean or max of each bag, or none for a row for each id. Features from a
                      file or from MODEL have their own, which may also be padded, and need no flag
  --expand=BOOL       true (default), or false to leave each feature with its own rows
  --dtype=TYPE        f32 (default), f16, bf16 or fp8 (E4M3)
  --device=DEVICE     cpu (default), cuda, cuda:N or auto. All write the same bytes
  --threads=N         default: one for each usable core
  --bad_ids=POLICY    error (default), or skip: count ids outside their table, and take them as -1
  --deadline=SECONDS  for the rows of an address or of disk tables. Default: 3, and 1 more for each
                      100,000 ids, or for each 1,000 on disk
  --force             replace OUT even if it is not the output of an earlier lookup
  --prometheus        print all the lookup's counters in Prometheus's text format

For a model that is too large for memory. BYTES may end in K, M, G or T, for powers of 1024:

  --disk_tables=a,b   leave these tables in the file, and read only the rows that are looked up
  --host_budget=BYTES leave further ones there, so as to take no more host memory than this
  --host_cache=BYTES  host memory for the hot rows of disk tables. Default: 0
  --no_verify         do not read all the rows first to check them against their checksums

On a GPU:

  --host_tables=a,b   leave these tables in host memory
  --gpu_budget=BYTES  leave further ones there, so as to take no more GPU memory than this
  --gpu_cache=BYTES   GPU memory for the hot rows of tables that are not on the GPU
)";

struct Settings {
  std::optional<Pooling> pooling;  // This is empty without --pooling.
  bool expand = true;
  FloatType type = FloatType::kF32;
  BadIds bad_ids = BadIds::kError;
  std::string device;
  DeviceOptions options;
};

absl::StatusOr<FloatType> ParseOutputType(const Arguments& arguments) {
  TBE_ASSIGN_OR_RETURN(const std::string name, arguments.Text("dtype", "f32"));
  if (const std::optional<FloatType> type = ParseFloatType(name)) return *type;
  return WrongCall("--dtype must be one of f32, f16, bf16, fp8");
}

absl::StatusOr<std::optional<Pooling>> ParsePooling(const Arguments& arguments) {
  if (!arguments.Has("pooling")) return std::nullopt;
  std::vector<std::pair<const char*, std::optional<Pooling>>> choices;
  for (const char* name : kPoolingNames) choices.emplace_back(name, PoolingNamed(name));
  return arguments.Choice("pooling", choices);
}

absl::StatusOr<Settings> ParseSettings(const Arguments& arguments) {
  Settings settings;
  TBE_ASSIGN_OR_RETURN(settings.pooling, ParsePooling(arguments));
  TBE_ASSIGN_OR_RETURN(settings.expand, arguments.Choice<bool>(
                                            "expand", {{"true", true}, {"false", false}}, "true"));
  TBE_ASSIGN_OR_RETURN(settings.type, ParseOutputType(arguments));
  TBE_ASSIGN_OR_RETURN(
      settings.bad_ids,
      arguments.Choice<BadIds>("bad_ids", {{"error", BadIds::kError}, {"skip", BadIds::kSkip}},
                               "error"));
  TBE_ASSIGN_OR_RETURN(settings.device, arguments.Text("device", "cpu"));
  absl::AsciiStrToLower(&settings.device);
  if (!IsDeviceName(settings.device)) {
    return WrongCall("--device must be one of cpu, cuda, cuda:N, auto");
  }
  TBE_ASSIGN_OR_RETURN(settings.options.threads, arguments.Threads());
  settings.options.host_tables = arguments.List("host_tables");
  TBE_ASSIGN_OR_RETURN(settings.options.gpu_budget_bytes, arguments.Bytes("gpu_budget"));
  TBE_ASSIGN_OR_RETURN(const std::optional<int64_t> cache, arguments.Bytes("gpu_cache"));
  settings.options.gpu_cache_bytes = cache.value_or(0);
  DiskOptions& disk = settings.options.disk;
  disk.tables = arguments.List("disk_tables");
  TBE_ASSIGN_OR_RETURN(disk.host_budget_bytes, arguments.Bytes("host_budget"));
  TBE_ASSIGN_OR_RETURN(disk.cache_bytes, arguments.Bytes("host_cache"));
  disk.cache_bytes = disk.cache_bytes.value_or(0);  // No second request would use the cache.
  for (const char* flag : {"host_tables", "gpu_budget", "gpu_cache"}) {
    if (settings.device == "cpu" && arguments.Has(flag)) {
      return WrongCall(absl::StrCat("--", flag, " needs --device=cuda or auto"));
    }
  }
  return settings;
}

// Returns --deadline, or else a time that allows for fetching the ids at this rate.
absl::StatusOr<std::chrono::milliseconds> Deadline(const Arguments& arguments, int64_t ids,
                                                   int ids_per_millisecond) {
  constexpr std::chrono::seconds kLeast(3);
  const auto usual = kLeast + std::chrono::milliseconds(ids / ids_per_millisecond);
  return arguments.Time("deadline",
                        std::min<std::chrono::milliseconds>(usual, std::chrono::hours(24)));
}

absl::StatusOr<Model> LoadModel(const Arguments& arguments, const Settings& settings, int64_t ids) {
  LoadOptions options;
  options.threads = settings.options.threads;
  options.verify = !arguments.Has("no_verify");
  options.stream = true;           // Only the tables in use are read, straight to their device.
  options.remote_cache_bytes = 0;  // No second request would use the cache.
  TBE_ASSIGN_OR_RETURN(options.remote_deadline,
                       Deadline(arguments, ids, /*ids_per_millisecond=*/100));
  return Model::Load(arguments.operand(0), options);
}

bool NoFeaturePools(const Plan& plan) {
  return std::all_of(
      plan.features().begin(), plan.features().end(),
      [](const PlannedFeature& feature) { return feature.pooling == Pooling::kNone; });
}

// Makes the checks that the library cannot, because a Request does not show a tensor's shape, or
// weights for no ids.
absl::Status CheckRequest(const RequestFile& file, const Plan& plan) {
  if (file.has_weights && NoFeaturePools(plan)) {
    return InvalidArgument("it has weights, but the pooling none takes none");
  }
  if (file.inverse_rows && *file.inverse_rows != plan.feature_count()) {
    return InvalidArgument("inverse_indices has ", *file.inverse_rows,
                           " rows, but needs one for each of the ", plan.feature_count(),
                           " features");
  }
  return absl::OkStatus();
}

// An OutputMatrix is one tensor of the output file, and a part of the lookup's output.
struct OutputMatrix : OutputPart {
  std::string name;
};

std::vector<OutputMatrix> OneMatrix(const OutputShape& shape) { return {{{shape, 0}, "output"}}; }

std::vector<OutputMatrix> MatrixForEachFeature(const std::vector<OutputPart>& parts) {
  std::vector<OutputMatrix> matrices;
  matrices.reserve(parts.size());
  for (const OutputPart& part : parts) {
    matrices.push_back({part, absl::StrCat("output.", matrices.size())});
  }
  return matrices;
}

absl::StatusOr<std::vector<OutputMatrix>> SequenceMatrices(const Plan& plan,
                                                           const Request& request) {
  TBE_ASSIGN_OR_RETURN(const auto shapes, plan.SequenceShapesByFeature(request));
  if (plan.min_dim() == plan.max_dim()) return OneMatrix({request.indices.size, plan.max_dim()});
  std::vector<OutputPart> parts;
  parts.reserve(shapes.size());
  int64_t end = 0;
  for (const OutputShape& shape : shapes) {
    parts.push_back({shape, std::exchange(end, end + shape.size())});
  }
  return MatrixForEachFeature(parts);
}

absl::StatusOr<std::vector<OutputMatrix>> PooledMatrices(const Plan& plan, const Request& request) {
  // This checks the offsets, so that a bad request is refused before its output is allocated.
  Request bags = request;
  bags.inverse_indices = {};
  TBE_RETURN_IF_ERROR(plan.SequenceShapesByFeature(bags).status());
  if (request.expand) {
    TBE_ASSIGN_OR_RETURN(const OutputShape shape, plan.PooledOutputShape(request));
    return OneMatrix(shape);
  }
  TBE_ASSIGN_OR_RETURN(const auto parts, plan.PooledPartsByFeature(request));
  return MatrixForEachFeature(parts);
}

absl::StatusOr<Buffer> AllocateOutput(const std::vector<OutputMatrix>& matrices, FloatType type) {
  int64_t elements = 0;
  for (const OutputMatrix& matrix : matrices) elements += matrix.size();
  const int64_t bytes = elements * SizeOf(type);
  // Linux may grant more than there is, and kill the process later.
  if (const int64_t memory = AvailableHostBytes(); bytes > memory) {
    return absl::ResourceExhaustedError(absl::StrCat("the output needs ", FormatBytes(bytes),
                                                     ", but only ", FormatBytes(memory),
                                                     " of memory is available: split the request"));
  }
  return Buffer::Allocate(bytes);
}

absl::Status WriteOutput(const std::string& path, const std::vector<OutputMatrix>& matrices,
                         const Buffer& buffer, FloatType type) {
  std::vector<MemoryTensor> tensors;
  tensors.reserve(matrices.size());
  for (const OutputMatrix& matrix : matrices) {
    tensors.push_back(
        {{matrix.name, DtypeOf(type), {matrix.rows, matrix.columns}, matrix.size() * SizeOf(type)},
         buffer.data() + matrix.offset * SizeOf(type)});
  }
  return WriteSafetensors(path, tensors);
}

absl::Status PrintCounts(const Engine& engine, const RequestFile& file, BadIds bad_ids) {
  std::cout << "looked up " << file.request.indices.size << " ids on " << engine.description()
            << "\n";
  if (bad_ids == BadIds::kSkip) {
    std::cout << "skipped " << engine.bad_id_count() + file.skipped_ids << " bad ids\n";
  }
  TBE_ASSIGN_OR_RETURN(const EngineStats stats, engine.Stats());
  for (const TableStats& table : stats.tables) {
    if (table.missing_keys == 0) continue;
    std::cout << "missing keys in table " << Quoted(table.name) << ": " << table.missing_keys
              << "\n";
  }
  return absl::OkStatus();
}

absl::Status PrintForPrometheus(const Engine& engine) {
  TBE_ASSIGN_OR_RETURN(const EngineStats stats, engine.Stats());
  TBE_ASSIGN_OR_RETURN(const std::string page, ToPrometheus({{stats}}));
  return PrintData(page);
}

absl::Status Lookup(const Arguments& arguments) {
  TBE_ASSIGN_OR_RETURN(const Settings settings, ParseSettings(arguments));
  TBE_RETURN_IF_ERROR(arguments.CheckFiles(/*first=*/1));
  const std::string& model_path = arguments.operand(0);
  const std::string& request_path = arguments.operand(1);
  const std::string& out_path = arguments.operand(2);
  TBE_RETURN_IF_ERROR(CheckNotAnInput(out_path, {model_path, request_path}));
  TBE_ASSIGN_OR_RETURN(const FeatureFlags features, FeatureFlags::Parse(arguments, out_path));

  TBE_ASSIGN_OR_RETURN(const RequestFile file, RequestFile::Read(request_path, settings.bad_ids));
  for (const std::string& name : file.ignored) {
    std::cerr << "tbe lookup: ignoring the request's tensor " << Quoted(name) << "\n";
  }
  Request request = file.request;
  request.expand = settings.expand;
  TBE_ASSIGN_OR_RETURN(const Model model, LoadModel(arguments, settings, request.indices.size));
  DeviceOptions options = settings.options;
  TBE_ASSIGN_OR_RETURN(options.disk.deadline,
                       Deadline(arguments, request.indices.size, /*ids_per_millisecond=*/1));
  TBE_ASSIGN_OR_RETURN(options.features, features.ToLookUp(model, settings.pooling));
  TBE_ASSIGN_OR_RETURN(const auto engine, CreateEngine(model, settings.device, options));
  const Plan& plan = engine->plan();
  TBE_RETURN_IF_ERROR(Within(CheckRequest(file, plan), Quoted(request_path)));

  const bool is_sequence = request.expand && NoFeaturePools(plan);
  TBE_ASSIGN_OR_RETURN(const auto matrices, is_sequence ? SequenceMatrices(plan, request)
                                                        : PooledMatrices(plan, request));
  TBE_ASSIGN_OR_RETURN(const Buffer buffer, AllocateOutput(matrices, settings.type));
  const Output out(buffer.data(), buffer.size() / SizeOf(settings.type), settings.type);
  TBE_RETURN_IF_ERROR(is_sequence ? engine->Sequence(request, out, {settings.bad_ids})
                                  : engine->Pooled(request, out, {settings.bad_ids}));
  if (!arguments.Has("force")) {
    TBE_RETURN_IF_ERROR(CheckReplaceable(out_path, FileKind::kLookupOutput));
  }
  TBE_RETURN_IF_ERROR(WriteOutput(out_path, matrices, buffer, settings.type));
  if (arguments.Has("prometheus")) return PrintForPrometheus(*engine);
  return PrintCounts(*engine, file, settings.bad_ids);
}

}  // namespace

Command LookupCommand() {
  return {"lookup",
          "look up a request in a model",
          absl::StrCat(kHelp, kFeaturesFileHelp),
          {"MODEL", "REQUEST", "OUT"},
          {"pooling", "features", "features_file", "expand", "dtype", "device", "threads",
           "bad_ids", "deadline", "host_tables", "gpu_budget", "gpu_cache", "disk_tables",
           "host_budget", "host_cache"},
          {"force", "prometheus", "no_verify"},
          Lookup};
}

}  // namespace tbe::cli
