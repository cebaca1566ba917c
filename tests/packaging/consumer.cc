// A server of another Bazel project. It prints a row, then digests that the project's compiler
// flags must not change.
#include <cmath>
#include <cstdint>
#include <functional>
#include <iostream>
#include <random>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_join.h"
#include "tbe/cpu/engine.h"
#include "tbe/file/quantize_table.h"
#include "tbe/status_macros.h"

namespace {

absl::StatusOr<std::vector<float>> Pool(const tbe::Table& table, const tbe::Request& request,
                                        const tbe::CpuOptions& options) {
  TBE_ASSIGN_OR_RETURN(const auto model, tbe::Model::FromTables({table}));
  TBE_ASSIGN_OR_RETURN(const auto engine, tbe::CpuEngine::Create(model, options));
  TBE_ASSIGN_OR_RETURN(const auto context, engine->NewContext());
  std::vector<float> out(engine->plan().width());
  TBE_RETURN_IF_ERROR(context->Pooled(request, out));
  return out;
}

absl::Status PrintRow() {
  const std::vector<float> floats = {0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6};
  const std::vector<int32_t> ids = {1}, lengths = {1};
  TBE_ASSIGN_OR_RETURN(const auto table, tbe::QuantizeTable("a", {floats.data(), 3, 4}));
  TBE_ASSIGN_OR_RETURN(const auto row, Pool(table, {ids, {}, lengths}, {}));
  std::cout << absl::StrJoin(row, " ") << '\n';
  return absl::OkStatus();
}

size_t Digest(const void* data, size_t bytes) {
  return std::hash<std::string_view>()({static_cast<const char*>(data), bytes});
}

absl::Status PrintDigests(tbe::QuantizeMethod method) {
  constexpr int kRows = 1000, kDim = 37;
  std::mt19937 random(1);
  std::vector<float> floats(size_t{kRows} * kDim);
  for (float& value : floats) {  // exact under any flags
    const int32_t mantissa = static_cast<int32_t>(random()) / 256;
    value = std::ldexp(static_cast<float>(mantissa), -23);
  }
  std::vector<int32_t> ids(kRows);
  for (int32_t& id : ids) id = static_cast<int32_t>(random() % kRows);
  const std::vector<int32_t> lengths = {kRows};

  TBE_ASSIGN_OR_RETURN(const auto table, tbe::QuantizeTable("t", {floats.data(), kRows, kDim},
                                                            {tbe::RowFormat::kInt8, method}));
  std::cout << "rows " << Digest(table.layout.data, size_t{kRows} * table.layout.stride) << '\n';
  for (const char* target : {"", "scalar"}) {
    tbe::CpuOptions options;
    options.features = {{"t", tbe::Pooling::kMean}};
    options.target = target;
    TBE_ASSIGN_OR_RETURN(const auto mean, Pool(table, {ids, {}, lengths, floats.data()}, options));
    std::cout << "mean " << Digest(mean.data(), mean.size() * sizeof(float)) << '\n';
  }
  return absl::OkStatus();
}

}  // namespace

int main() {
  absl::Status status = PrintRow();
  status.Update(PrintDigests(tbe::QuantizeMethod::kMinMax));
  status.Update(PrintDigests(tbe::QuantizeMethod::kSearch));
  if (!status.ok()) std::cerr << status << '\n';
  return status.ok() ? 0 : 1;
}
