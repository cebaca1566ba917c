// This file is the command `tbe lookup`, which looks up a request from a file and saves the output.
#include <chrono>
#include <iostream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "cli/commands.h"
#include "cli/request_file.h"
#include "cli/terminal.h"
#include "tbe/device/select.h"
#include "tbe/internal/file/file_kind.h"
#include "tbe/internal/file/safetensors.h"
#include "tbe/internal/rows/host_allocation.h"
#include "tbe/status_macros.h"

namespace tbe::cli {
namespace {

constexpr char kHelp[] = R"(usage: tbe lookup MODEL REQUEST OUT --pooling=sum|mean|none [flags]

Looks up the ids of REQUEST in MODEL. REQUEST and OUT are safetensors files. MODEL is a file, or an
address that `tbe publish` has filled.

For T features and B samples, REQUEST holds `indices`, feature by feature; `offsets` [T * B + 1] or
`lengths` [T * B], all integers; and optionally `weights`, a float for each id. Id -1 is a pruned row.
OUT holds `output`: [B, sum of the dims], or [ids, dim] for --pooling=none. Where the dims then
differ, it holds `output.0`, `output.1` and so on, one for each feature.

  --pooling=POOLING   sum or mean of each bag, or none for a row for each id
  --features=a,b,a    each feature's table. Default: each table once, in byte order of the names,
                      unless they were given in another order, or have another order by number
  --dtype=TYPE        f32 (default), f16 or bf16
  --device=DEVICE     cpu (default), cuda, cuda:N or auto. All write the same bytes
  --threads=N         default: one for each usable core
  --bad_ids=POLICY    error (default), or skip: count ids outside their table, and take them as -1
  --deadline=SECONDS  for the rows of an address. Default: 3, and 1 more for each 100,000 ids
  --force             replace OUT even if it is not the output of an earlier lookup

On a GPU. BYTES may end in K, M, G or T, for powers of 1024:

  --host_tables=a,b   leave these tables in host memory
  --gpu_budget=BYTES  leave further ones there, so as to take no more GPU memory than this
  --gpu_cache=BYTES   GPU memory for the hot rows of tables that are not on the GPU
)";

struct Settings {
  std::optional<Pooling> pooling;
  FloatType type = FloatType::kF32;
  BadIds bad_ids = BadIds::kError;
  std::string device;
  DeviceOptions options;
};

absl::StatusOr<FloatType> ParseOutputType(const Arguments& arguments) {
  TBE_ASSIGN_OR_RETURN(const std::string name, arguments.Text("dtype", "f32"));
  if (const std::optional<FloatType> type = ParseFloatType(name)) return *type;
  return WrongCall("--dtype must be one of f32, f16, bf16");
}

absl::StatusOr<Settings> ParseSettings(const Arguments& arguments) {
  Settings settings;
  TBE_ASSIGN_OR_RETURN(
      settings.pooling,
      arguments.Choice<std::optional<Pooling>>(
          "pooling", {{"sum", Pooling::kSum}, {"mean", Pooling::kMean}, {"none", std::nullopt}}));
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
  for (const char* flag : {"host_tables", "gpu_budget", "gpu_cache"}) {
    if (settings.device == "cpu" && arguments.Has(flag)) {
      return WrongCall(absl::StrCat("--", flag, " needs --device=cuda or auto"));
    }
  }
  return settings;
}

absl::StatusOr<Model> LoadModel(const Arguments& arguments, const Settings& settings, int64_t ids) {
  constexpr int kIdsPerMillisecond = 100;
  LoadOptions options;
  options.threads = settings.options.threads;
  options.stream = true;           // Only the tables in use are read, straight to their device.
  options.remote_cache_bytes = 0;  // No second request would use the cache.
  TBE_ASSIGN_OR_RETURN(
      options.remote_deadline,
      arguments.Time("deadline", options.remote_deadline +
                                     std::chrono::milliseconds(ids / kIdsPerMillisecond)));
  return Model::Load(arguments.operand(0), options);
}

absl::StatusOr<std::vector<Feature>> FeaturesOf(std::vector<std::string> names, const Model& model,
                                                Pooling pooling) {
  if (names.empty()) {
    if (const std::vector<std::string> order = model.OrderInDoubt(); !order.empty()) {
      return InvalidArgument(
          "the lookup must name its features, because byte order of the tables' names differs from "
          "the order in which they were given, or from their order by number. For that order, "
          "pass ",
          FeaturesFlag(order));
    }
    for (const Table& table : model.tables()) names.push_back(table.name);
  }
  std::vector<Feature> features;
  features.reserve(names.size());
  for (std::string& name : names) features.push_back({std::move(name), pooling});
  return features;
}

// Returns the tensors of the output file, which follow one another in the lookup's output too.
absl::StatusOr<std::vector<MemoryTensor>> OutputTensors(const Plan& plan, const Request& request,
                                                        const Settings& settings) {
  // This checks the offsets, so that a bad request is refused before its output is allocated.
  TBE_ASSIGN_OR_RETURN(std::vector<OutputShape> shapes, plan.SequenceShapesByFeature(request));
  const bool is_one = settings.pooling || plan.min_dim() == plan.max_dim();
  if (is_one) {
    TBE_ASSIGN_OR_RETURN(const OutputShape whole, settings.pooling
                                                      ? plan.PooledOutputShape(request)
                                                      : plan.SequenceOutputShape(request));
    shapes = {whole};
  }
  std::vector<MemoryTensor> tensors;
  for (const OutputShape& shape : shapes) {
    const std::string name = is_one ? "output" : absl::StrCat("output.", tensors.size());
    tensors.push_back({{name,
                        DtypeOf(settings.type),
                        {shape.rows, shape.columns},
                        shape.size() * SizeOf(settings.type)}});
  }
  return tensors;
}

absl::StatusOr<Buffer> AllocateOutput(std::vector<MemoryTensor>& tensors) {
  int64_t bytes = 0;
  for (const MemoryTensor& tensor : tensors) bytes += tensor.bytes;
  // Linux may grant more than there is, and kill the process later.
  if (const int64_t memory = AvailableHostBytes(); bytes > memory) {
    return absl::ResourceExhaustedError(absl::StrCat("the output needs ", FormatBytes(bytes),
                                                     ", but only ", FormatBytes(memory),
                                                     " of memory is available: split the request"));
  }
  TBE_ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(bytes));
  const uint8_t* next = buffer.data();
  for (MemoryTensor& tensor : tensors) tensor.data = std::exchange(next, next + tensor.bytes);
  return buffer;
}

absl::Status Lookup(const Arguments& arguments) {
  TBE_ASSIGN_OR_RETURN(const Settings settings, ParseSettings(arguments));
  TBE_RETURN_IF_ERROR(arguments.CheckFiles(/*first=*/1));
  const std::string& model_path = arguments.operand(0);
  const std::string& request_path = arguments.operand(1);
  const std::string& out_path = arguments.operand(2);
  TBE_RETURN_IF_ERROR(CheckNotAnInput(out_path, {model_path, request_path}));

  TBE_ASSIGN_OR_RETURN(const RequestFile file, RequestFile::Read(request_path, settings.bad_ids));
  if (file.has_weights && !settings.pooling) {
    return InvalidArgument(Quoted(request_path), " has weights, but --pooling=none takes none");
  }
  for (const std::string& name : file.ignored) {
    std::cerr << "tbe lookup: ignoring the request's tensor " << Quoted(name) << "\n";
  }
  TBE_ASSIGN_OR_RETURN(const Model model,
                       LoadModel(arguments, settings, file.request.indices.size));
  DeviceOptions options = settings.options;
  TBE_ASSIGN_OR_RETURN(options.features, FeaturesOf(arguments.List("features"), model,
                                                    settings.pooling.value_or(Pooling::kSum)));
  TBE_ASSIGN_OR_RETURN(const auto engine, CreateEngine(model, settings.device, options));

  TBE_ASSIGN_OR_RETURN(auto tensors, OutputTensors(engine->plan(), file.request, settings));
  TBE_ASSIGN_OR_RETURN(const Buffer buffer, AllocateOutput(tensors));
  const Output out(buffer.data(), buffer.size() / SizeOf(settings.type), settings.type);
  TBE_RETURN_IF_ERROR(settings.pooling ? engine->Pooled(file.request, out, {settings.bad_ids})
                                       : engine->Sequence(file.request, out, {settings.bad_ids}));
  if (!arguments.Has("force")) {
    TBE_RETURN_IF_ERROR(CheckReplaceable(out_path, FileKind::kLookupOutput));
  }
  TBE_RETURN_IF_ERROR(WriteSafetensors(out_path, tensors));

  std::cout << "looked up " << file.request.indices.size << " ids on " << engine->description()
            << "\n";
  if (settings.bad_ids == BadIds::kSkip) {
    std::cout << "skipped " << engine->bad_id_count() << " bad ids\n";
  }
  return absl::OkStatus();
}

}  // namespace

Command LookupCommand() {
  return {"lookup",
          "look up a request in a model",
          kHelp,
          {"MODEL", "REQUEST", "OUT"},
          {"pooling", "features", "dtype", "device", "threads", "bad_ids", "deadline",
           "host_tables", "gpu_budget", "gpu_cache"},
          {"force"},
          Lookup};
}

}  // namespace tbe::cli
