// These are the C functions that write the counters of engines for Prometheus.
#include "tbe/prometheus.h"

#include "capi/boundary.h"

namespace tbe::capi {
namespace {

constexpr int64_t kMaxEngines = 1 << 16;
constexpr int64_t kMaxLabels = 1 << 10;

absl::StatusOr<LabeledStats> ToLabeledStats(const tbe_labeled_engine& given) {
  if (given.engine == nullptr) return InvalidArgument("`engine` is null");
  TBE_RETURN_IF_ERROR(CheckArray(given.labels, given.label_count, kMaxLabels, "labels"));
  LabeledStats result;
  for (int i = 0; i < given.label_count; ++i) {
    const auto [name, value] = given.labels[i];
    if (name == nullptr || value == nullptr) {
      return InvalidArgument("label ", i, " has a null name or value");
    }
    if (!result.labels.emplace(name, value).second) {
      return InvalidArgument("two labels are named ", Quoted(name));
    }
  }
  TBE_ASSIGN_OR_RETURN(result.stats, given.engine->engine->Stats());
  return result;
}

}  // namespace

extern "C" {

tbe_status tbe_prometheus_page(const tbe_labeled_engine* engines, int32_t count, char** page,
                               size_t* size) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(page);
    *page = nullptr;
    TBE_REQUIRE(size);
    TBE_ASSIGN_OR_RETURN(const auto stats, ConvertStructs(engines, count, kMaxEngines, "engines",
                                                          "engine ", ToLabeledStats));
    TBE_ASSIGN_OR_RETURN(const std::string text, ToPrometheus(stats));
    // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): Guard catches it.
    *page = new char[text.size() + 1]();
    *size = text.copy(*page, text.size());
    return absl::OkStatus();
  });
}

// NOLINTNEXTLINE(readability-non-const-parameter): it frees the page.
void tbe_prometheus_page_free(char* page) { delete[] page; }

}  // extern "C"
}  // namespace tbe::capi
