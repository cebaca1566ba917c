// This program is a first look at tbe, which `bazel run //benchmarks` runs in a few seconds. It
// quantizes tables, looks them up on each usable device, checks that every output has the same bits
// as the reference, and prints the speeds.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <memory>
#include <random>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/strings/str_format.h"
#include "benchmarks/support/synthetic.h"
#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"
#include "tbe/file/quantize_table.h"
#include "tbe/internal/lookup/reference.h"
#include "tbe/status_macros.h"

namespace tbe::bench {
namespace {

constexpr int64_t kRows = 500'000;
constexpr int kDim = 128;
constexpr int kBatch = 8192;
constexpr int kBagLength = 20;
constexpr int kIds = kBatch * kBagLength;
constexpr RowFormat kFormats[] = {RowFormat::kInt4, RowFormat::kInt8, RowFormat::kFp16};

absl::StatusOr<double> SecondsOf(absl::FunctionRef<absl::Status()> run) {
  const auto start = std::chrono::steady_clock::now();
  TBE_RETURN_IF_ERROR(run());
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

std::vector<float> RandomFloats() {
  std::mt19937 random;
  std::normal_distribution<float> normal;
  std::vector<float> pool(1 << 16);
  for (float& value : pool) value = normal(random);
  std::vector<float> floats(kRows * kDim);
  for (size_t i = 0; i < floats.size(); ++i) floats[i] = pool[RandomBits(0, i) % pool.size()];
  return floats;
}

absl::StatusOr<std::vector<Model>> Quantize() {
  absl::PrintF("Quantizing %d rows of dim %d (%.0f MB as fp32)\n\n", kRows, kDim,
               kRows * kDim * sizeof(float) / 1e6);
  absl::PrintF("  format      MB   M rows/s   relative error\n");
  const std::vector<float> floats = RandomFloats();
  std::vector<Model> models;
  for (const RowFormat format : kFormats) {
    const FloatRows rows = {floats.data(), kRows, kDim};
    const auto quantize = [&] { return QuantizeTable("items", rows, {format}).status(); };
    TBE_ASSIGN_OR_RETURN(const double seconds, SecondsOf(quantize));
    // The error comes from a second call, because measuring it would slow down the timed one.
    QuantizationError error;
    TBE_ASSIGN_OR_RETURN(const Table table, QuantizeTable("items", rows, {format}, &error));
    absl::PrintF("  %-6s %7.0f %10.1f %16.4f\n", TraitsOf(format).name, table.layout.bytes() / 1e6,
                 kRows / seconds / 1e6, error.relative());
    TBE_ASSIGN_OR_RETURN(Model model, Model::FromTables({table}));
    models.push_back(std::move(model));
  }
  return models;
}

struct Lookup {
  bool pooled;
  std::vector<int32_t> ids;
  std::vector<int32_t> offsets;
  std::vector<uint16_t> expected;
};

absl::StatusOr<Lookup> MakeLookup(const Plan& plan, bool pooled) {
  Lookup lookup = {pooled, std::vector<int32_t>(kIds), std::vector<int32_t>(kBatch + 1), {}};
  for (int i = 0; i < kIds; ++i) lookup.ids[i] = IdSource{kRows, false, 1}.Id(i);
  for (int i = 0; i <= kBatch; ++i) lookup.offsets[i] = i * kBagLength;
  const int64_t size = int64_t{pooled ? kBatch : kIds} * kDim;
  lookup.expected.resize(size);
  const Request request = {lookup.ids, lookup.offsets};
  const Output out(lookup.expected.data(), size, FloatType::kF16);
  TBE_RETURN_IF_ERROR(pooled ? reference::Pooled(plan, request, out)
                             : reference::Sequence(plan, request, out));
  return lookup;
}

template <typename T>
absl::StatusOr<Buffer> CopyTo(const Engine& engine, const std::vector<T>& values) {
  TBE_ASSIGN_OR_RETURN(Buffer buffer, engine.Allocate(values.size() * sizeof(T)));
  TBE_RETURN_IF_ERROR(engine.Copy(buffer.data(), values.data(), buffer.size()));
  return buffer;
}

// Returns the seconds that a call takes, or an error if its output differs from the reference's.
absl::StatusOr<double> Time(const Engine& engine, const Lookup& lookup) {
  constexpr int kRounds = 5;
  const int calls = engine.gpu().has_value() ? 200 : 3;
  std::vector<uint16_t> actual(lookup.expected.size(), kNanBits16);
  TBE_ASSIGN_OR_RETURN(const Buffer ids, CopyTo(engine, lookup.ids));
  TBE_ASSIGN_OR_RETURN(const Buffer offsets, CopyTo(engine, lookup.offsets));
  TBE_ASSIGN_OR_RETURN(const Buffer output, CopyTo(engine, actual));
  TBE_ASSIGN_OR_RETURN(const auto context, engine.NewContext());
  const Request request = {{reinterpret_cast<int32_t*>(ids.data()), kIds},
                           {reinterpret_cast<int32_t*>(offsets.data()), kBatch + 1}};
  const Output out(output.data(), static_cast<int64_t>(actual.size()), FloatType::kF16);
  const auto run = [&] {
    for (int i = 0; i < calls; ++i) {
      TBE_RETURN_IF_ERROR(lookup.pooled ? context->Pooled(request, out)
                                        : context->Sequence(request, out));
    }
    return context->Wait();
  };
  std::vector<double> rounds(kRounds);
  for (double& seconds : rounds) {
    TBE_ASSIGN_OR_RETURN(seconds, SecondsOf(run));
  }
  TBE_RETURN_IF_ERROR(engine.Copy(actual.data(), output.data(), output.size()));
  if (actual != lookup.expected) {
    return absl::InternalError(engine.description() + " gave other bits than the reference");
  }
  std::sort(rounds.begin(), rounds.end());
  return rounds[kRounds / 2] / calls;
}

absl::Status LookUp(const Model& model, bool on_gpu_too) {
  std::vector<std::unique_ptr<Engine>> engines;
  TBE_ASSIGN_OR_RETURN(engines.emplace_back(), CpuEngine::Create(model));
  if (on_gpu_too) {
    TBE_ASSIGN_OR_RETURN(engines.emplace_back(), CudaEngine::Create(model));
  }
  const TableLayout& table = model.tables()[0].layout;
  TBE_ASSIGN_OR_RETURN(const Plan plan, Plan::Create(model));
  for (const bool pooled : {true, false}) {
    TBE_ASSIGN_OR_RETURN(const Lookup lookup, MakeLookup(plan, pooled));
    const double bytes = 1.0 * kIds * table.row_bytes() + 2.0 * lookup.expected.size();
    for (const auto& engine : engines) {
      TBE_ASSIGN_OR_RETURN(const double seconds, Time(*engine, lookup));
      absl::PrintF("  %-6s   %-8s %11.1f %10.1f %8.1f   exact   %s\n", TraitsOf(table.format).name,
                   pooled ? "pooled" : "sequence", seconds * 1e6, kIds / seconds / 1e6,
                   bytes / seconds / 1e9, engine->description());
      std::fflush(stdout);
    }
  }
  return absl::OkStatus();
}

absl::Status Run() {
  TBE_ASSIGN_OR_RETURN(const std::vector<Model> models, Quantize());
  absl::PrintF(
      "\nLooking up %d bags of %d ids to fp16: one request repeated, so caches are warm\n\n",
      kBatch, kBagLength);
  absl::PrintF("  format   lookup     us a call   M rows/s     GB/s   bits    device\n");
  const absl::Status gpu = CudaEngine::CheckDevice();
  for (const Model& model : models) TBE_RETURN_IF_ERROR(LookUp(model, gpu.ok()));
  absl::PrintF("\nEvery output has the bits of the scalar reference.\n");
  if (!gpu.ok()) absl::PrintF("The GPU was left out: %s\n", gpu.message());
  return absl::OkStatus();
}

}  // namespace
}  // namespace tbe::bench

int main() {
  const absl::Status status = tbe::bench::Run();
  if (!status.ok()) absl::FPrintF(stderr, "%s\n", status.ToString());
  return status.ok() ? 0 : 1;
}
