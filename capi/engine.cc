// These are the C functions that make and describe engines, thread pools and buffers.
#include <string>
#include <vector>

#include "capi/boundary.h"
#include "capi/feature.h"
#include "tbe/device/select.h"
#include "tbe/status_macros.h"

struct tbe_buffer {
  tbe::Buffer buffer;
};

struct tbe_thread_pool {
  std::shared_ptr<tbe::Executor> executor;
};

namespace tbe::capi {
namespace {

absl::StatusOr<std::vector<Feature>> ReadFeatures(const tbe_engine_options& given) {
  if (given.feature_spec_count == 0) return ToFeatures(given.features, given.feature_count);
  if (given.feature_count == 0) return ToFeatures(given.feature_specs, given.feature_spec_count);
  return InvalidArgument("an engine takes `features` or `feature_specs`, not both");
}

// `Given` is either C form of a feature.
template <typename Given>
tbe_status MakeSibling(const tbe_engine* engine, const Given* features, int32_t count,
                       tbe_engine** sibling) {
  return Create(sibling, [&]() -> absl::StatusOr<std::unique_ptr<Engine>> {
    TBE_REQUIRE(engine);
    TBE_ASSIGN_OR_RETURN(const std::vector<Feature> list, ToFeatures(features, count));
    return engine->engine->WithFeatures(list);
  });
}

absl::Status ReadCapacities(const tbe_engine_options& given, DeviceOptions& result) {
  TBE_RETURN_IF_ERROR(CheckArray(given.capacities, given.capacity_count, kMaxTables, "capacities"));
  for (int i = 0; i < given.capacity_count; ++i) {
    const auto [table, keys] = given.capacities[i];
    if (table == nullptr) return InvalidArgument("capacity ", i, " names no table");
    if (!result.capacities.emplace(table, keys).second) {
      return InvalidArgument("table ", Quoted(table), " has two capacities");
    }
  }
  return absl::OkStatus();
}

absl::Status ReadPlacement(const tbe_engine_options& given, DeviceOptions& result) {
  TBE_ASSIGN_OR_RETURN(result.host_tables,
                       ToNames(given.host_tables, given.host_table_count, "host_tables"));
  if (given.has_gpu_budget != 0) {
    result.gpu_budget_bytes = given.gpu_budget_bytes;
  } else if (given.gpu_budget_bytes != 0) {
    return InvalidArgument("`gpu_budget_bytes` is set, but `has_gpu_budget` is not");
  }
  result.gpu_cache_bytes = given.gpu_cache_bytes;
  return absl::OkStatus();
}

absl::StatusOr<DiskOptions> ToDiskOptions(const tbe_engine_options& given) {
  DiskOptions disk;
  TBE_ASSIGN_OR_RETURN(disk.tables,
                       ToNames(given.disk_tables, given.disk_table_count, "disk_tables"));
  if (given.has_host_budget != 0) {
    disk.host_budget_bytes = given.host_budget_bytes;
  } else if (given.host_budget_bytes != 0) {
    return InvalidArgument("`host_budget_bytes` is set, but `has_host_budget` is not");
  }
  if (given.host_cache_bytes != 0) {
    disk.cache_bytes = given.host_cache_bytes == TBE_NO_CACHE ? 0 : given.host_cache_bytes;
  }
  if (given.disk_deadline_ms != 0)
    disk.deadline = std::chrono::milliseconds(given.disk_deadline_ms);
  return disk;
}

absl::StatusOr<DeviceOptions> ToDeviceOptions(const tbe_engine_options* options) {
  TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
  DeviceOptions result;
  TBE_ASSIGN_OR_RETURN(result.features, ReadFeatures(given));
  TBE_ASSIGN_OR_RETURN(result.executor, ToExecutor(given.executor));
  TBE_ASSIGN_OR_RETURN(result.cpu_allocator, ToAllocator(given.cpu_allocator));
  TBE_ASSIGN_OR_RETURN(result.gpu_allocator, ToAllocator(given.gpu_allocator));
  TBE_RETURN_IF_ERROR(ReadCapacities(given, result));
  TBE_RETURN_IF_ERROR(ReadPlacement(given, result));
  TBE_ASSIGN_OR_RETURN(result.disk, ToDiskOptions(given));
  result.threads = given.threads;
  if (given.target != nullptr) result.target = given.target;
  const auto to_sink = [&](auto* log) -> LogSink {
    if (log == nullptr) return nullptr;
    return [log, user = given.log_user](absl::string_view line) {
      log(user, std::string(line).c_str());
    };
  };
  result.log = to_sink(given.log);
  result.log_device = to_sink(given.log_device);
  return result;
}

}  // namespace

// A function with C linkage is the same function in every namespace, so these can be defined here.
extern "C" {

tbe_status tbe_thread_pool_create(int32_t threads, tbe_thread_pool** pool) {
  return Create(pool, [&] { return NewThreadPool(threads); });
}

tbe_executor tbe_thread_pool_executor(const tbe_thread_pool* pool) {
  if (pool == nullptr) return {};
  const auto run = [](void* user, int32_t workers, void (*work)(void*, int32_t), void* job) {
    static_cast<Executor*>(user)->Run(workers, [&](int worker) { work(job, worker); });
  };
  return {pool->executor.get(), pool->executor->concurrency(), run};
}

void tbe_thread_pool_free(tbe_thread_pool* pool) { delete pool; }

tbe_status tbe_engine_create(const tbe_model* model, const char* device,
                             const tbe_engine_options* options, tbe_engine** engine) {
  return Create(engine, [&]() -> absl::StatusOr<std::unique_ptr<Engine>> {
    TBE_REQUIRE(model);
    TBE_REQUIRE(device);
    TBE_ASSIGN_OR_RETURN(const DeviceOptions converted, ToDeviceOptions(options));
    return CreateEngine(model->model, device, converted);
  });
}

tbe_status tbe_engine_clone(const tbe_engine* engine, const char* device,
                            const tbe_engine_options* options, tbe_engine** copy) {
  return Create(copy, [&]() -> absl::StatusOr<std::unique_ptr<Engine>> {
    TBE_REQUIRE(engine);
    TBE_REQUIRE(device);
    TBE_ASSIGN_OR_RETURN(const DeviceOptions converted, ToDeviceOptions(options));
    return CopyEngine(*engine->engine, device, converted);
  });
}

tbe_status tbe_engine_with_features(const tbe_engine* engine, const tbe_feature* features,
                                    int32_t count, tbe_engine** sibling) {
  return MakeSibling(engine, features, count, sibling);
}

tbe_status tbe_engine_with_feature_specs(const tbe_engine* engine, const tbe_feature_spec* features,
                                         int32_t count, tbe_engine** sibling) {
  return MakeSibling(engine, features, count, sibling);
}

tbe_status tbe_check_gpu(int32_t gpu) {
  return Guard([&] { return CudaEngine::CheckDevice(gpu); });
}

const char* tbe_cpu_target(int32_t index) {
  const char* name = nullptr;
  Guard([&] {
    static const std::vector<std::string> targets = CpuEngine::Targets();
    if (static_cast<size_t>(index) < targets.size()) name = targets[index].c_str();
    return absl::OkStatus();
  });
  return name;
}

int32_t tbe_engine_gpu(const tbe_engine* engine) {
  return engine != nullptr ? engine->engine->gpu().value_or(-1) : -1;
}

int32_t tbe_engine_feature_count(const tbe_engine* engine) {
  return engine != nullptr ? engine->engine->plan().feature_count() : 0;
}

int64_t tbe_engine_width(const tbe_engine* engine) {
  return engine != nullptr ? engine->engine->plan().width() : 0;
}

tbe_status tbe_engine_feature(const tbe_engine* engine, int32_t index, int32_t* table,
                              int64_t* column) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    TBE_REQUIRE(table);
    TBE_REQUIRE(column);
    const Plan& plan = engine->engine->plan();
    if (index < 0 || index >= plan.feature_count()) {
      return InvalidArgument("an engine of ", plan.feature_count(), " features has no feature ",
                             index);
    }
    const std::string& name = plan.model().tables()[plan.features()[index].table].name;
    *table = *engine->engine->model().Find(name);
    *column = plan.features()[index].column;
    return absl::OkStatus();
  });
}

const char* tbe_engine_description(const tbe_engine* engine) {
  return engine != nullptr ? engine->description.c_str() : "";
}

tbe_status tbe_engine_allocate(const tbe_engine* engine, int64_t bytes, tbe_buffer** buffer) {
  return Create(buffer, [&]() -> absl::StatusOr<Buffer> {
    TBE_REQUIRE(engine);
    return engine->engine->Allocate(bytes);
  });
}

tbe_status tbe_engine_copy(const tbe_engine* engine, void* to, const void* from, int64_t bytes) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    return engine->engine->Copy(to, from, bytes);
  });
}

void* tbe_buffer_data(const tbe_buffer* buffer) {
  return buffer != nullptr ? buffer->buffer.data() : nullptr;
}

void tbe_buffer_free(tbe_buffer* buffer) { delete buffer; }

void tbe_engine_free(tbe_engine* engine) { delete engine; }

}  // extern "C"
}  // namespace tbe::capi
