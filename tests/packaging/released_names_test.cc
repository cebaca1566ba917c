// A program that follows the manual of a released version keeps compiling and linking. This has
// each include path that such a manual shows, and uses its names as the manual does.
#include "gtest/gtest.h"
#include "tbe/capi/tbe.h"
#include "tbe/cpu/engine.h"
#include "tbe/cuda/engine.h"
#include "tbe/cuda/options.h"
#include "tbe/cuda/quantize.h"
#include "tbe/device/host_lookup.h"
#include "tbe/device/select.h"
#include "tbe/engine.h"
#include "tbe/executor.h"
#include "tbe/file/convert.h"
#include "tbe/file/quantize_table.h"
#include "tbe/layout.h"
#include "tbe/model.h"
#include "tbe/quant/format.h"
#include "tbe/quant/quantize.h"
#include "tbe/remap.h"
#include "tbe/request.h"
#include "tbe/row_source.h"
#include "tbe/stats.h"
#include "tbe/status_macros.h"
#include "tbe/update.h"
#include "tbe/valkey/publish.h"

namespace {

absl::Status ServeAsTheManualDoes(std::vector<float>& sums) {
  const std::vector<float> floats = {0, 1, 2, 15, 15, 0, 3, 4, 5, 15, 0, 6};
  const std::vector<int64_t> keys = {0, 1, 2}, gone = {1}, offsets = {0, 2, 3};
  TBE_ASSIGN_OR_RETURN(auto table,
                       tbe::QuantizeTable("items", {floats.data(), 3, 4}, {tbe::RowFormat::kInt4}));
  TBE_ASSIGN_OR_RETURN(table, tbe::WithKeys(table, keys));
  TBE_ASSIGN_OR_RETURN(const auto model, tbe::Model::FromTables({table}));
  tbe::CpuOptions options;
  options.features = {{"items", tbe::Pooling::kMean}};
  options.capacities = {{"items", 50}};
  options.threads = 1;
  TBE_ASSIGN_OR_RETURN(const std::unique_ptr<tbe::CpuEngine> first,
                       tbe::CpuEngine::Create(model, options));
  TBE_ASSIGN_OR_RETURN(const std::unique_ptr<tbe::Engine> engine, first->WithFeatures({{"items"}}));
  TBE_ASSIGN_OR_RETURN(const std::unique_ptr<tbe::Context> context,
                       engine->NewContext({3, 2, tbe::BadIds::kSkip}));
  TBE_RETURN_IF_ERROR(engine->Swap(model).status());
  TBE_RETURN_IF_ERROR(engine->Update({tbe::RowChange::Erase("items", gone)}).status());
  TBE_RETURN_IF_ERROR(context->BeginReplay(nullptr));
  TBE_RETURN_IF_ERROR(context->EndReplay(nullptr));
  TBE_RETURN_IF_ERROR(context->Pooled({keys, offsets}, sums, nullptr));
  TBE_RETURN_IF_ERROR(context->Wait());
  TBE_RETURN_IF_ERROR(tbe::PooledFromHost(*engine, *context, {keys, offsets}, sums));
  TBE_ASSIGN_OR_RETURN(const tbe::EngineStats stats, engine->Stats());
  if (stats.requests == 2 && context->version() == 3) return absl::OkStatus();
  return tbe::Within(tbe::InvalidArgument("wrong counts"), tbe::Quoted(table.name));
}

TEST(ReleasedNames, ServeOnTheCpu) {
  std::vector<float> sums(8);
  EXPECT_EQ(ServeAsTheManualDoes(sums), absl::OkStatus());
  EXPECT_EQ(sums, (std::vector<float>{0, 1, 2, 15, 5, 15, 0, 6}));
}

// This program links only //:cpu.
TEST(ReleasedNames, OfAMissingPartSayWhichTargetToLink) {
  const float zero = 0;
  const tbe::Model model = *tbe::Model::FromTables({*tbe::QuantizeTable("items", {&zero, 1, 1})});
  tbe::CudaOptions options;
  options.placement.host_tables = {"items"};
  options.placement.gpu_budget_bytes = options.placement.cache_bytes = 0;
  for (const absl::Status& status :
       {tbe::CudaEngine::Create(model, options).status(), tbe::CudaEngine::Upload(model).status(),
        tbe::QuantizeTableOnGpu("items", {&zero, 1, 1}).status(),
        tbe::CreateEngine(model, "cuda").status()}) {
    EXPECT_TRUE(absl::IsUnavailable(status));
    EXPECT_NE(status.message().find("//:cuda"), std::string::npos) << status;
  }
  const std::string address = "redis://127.0.0.1:1/model";
  for (const absl::Status& status :
       {tbe::Model::Load(address).status(), tbe::Publish(model, address).status()}) {
    EXPECT_TRUE(absl::IsUnimplemented(status));
    EXPECT_NE(status.message().find("//:valkey"), std::string::npos) << status;
  }
}

}  // namespace
