// Engines, contexts and lookups.
#include <string>
#include <vector>

#include "capi/boundary.h"
#include "tbe/device/host_lookup.h"
#include "tbe/device/select.h"

struct tbe_engine {
  std::string description;
  std::unique_ptr<tbe::Engine> engine;
};

struct tbe_context {
  std::unique_ptr<tbe::Context> context;
};

struct tbe_buffer {
  tbe::Buffer buffer;
};

struct tbe_thread_pool {
  std::shared_ptr<tbe::Executor> executor;
};

namespace tbe::capi {
namespace {

static_assert(TBE_MEAN == static_cast<int>(Pooling::kMean));

absl::StatusOr<std::vector<Feature>> ToFeatures(const tbe_feature* features, int32_t count) {
  if (count < 0 || count > kMaxFeatures) {
    return InvalidArgument("a feature count of ", count, " is outside 0 to ", kMaxFeatures);
  }
  if (count > 0) TBE_REQUIRE(features);
  std::vector<Feature> list;
  for (int i = 0; i < count; ++i) {
    if (features[i].table == nullptr) return InvalidArgument("feature ", i, " names no table");
    TBE_ASSIGN_OR_RETURN(const Pooling pooling,
                         ToEnum(features[i].pooling, Pooling::kMean, "pooling"));
    list.push_back({features[i].table, pooling});
  }
  return list;
}

absl::StatusOr<DeviceOptions> ToDeviceOptions(const tbe_engine_options* options) {
  TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
  DeviceOptions result;
  TBE_ASSIGN_OR_RETURN(result.features, ToFeatures(given.features, given.feature_count));
  TBE_ASSIGN_OR_RETURN(result.executor, ToExecutor(given.executor));
  TBE_ASSIGN_OR_RETURN(result.cpu_allocator, ToAllocator(given.cpu_allocator));
  TBE_ASSIGN_OR_RETURN(result.gpu_allocator, ToAllocator(given.gpu_allocator));
  result.threads = given.threads;
  if (given.target != nullptr) result.target = given.target;
  if (given.log != nullptr) {
    result.log = [log = given.log, user = given.log_user](absl::string_view line) {
      log(user, std::string(line).c_str());
    };
  }
  return result;
}

absl::StatusOr<Request> ToRequest(const tbe_request* request) {
  TBE_ASSIGN_OR_RETURN(const tbe_request given, ReadStruct(request, "request"));
  return Request{ToSpan(given.indices), ToSpan(given.offsets), ToSpan(given.lengths), given.weights,
                 given.indices_are_capacity != 0};
}

absl::StatusOr<Output> ToOutput(const tbe_output* out) {
  TBE_ASSIGN_OR_RETURN(const tbe_output given, ReadStruct(out, "out"));
  TBE_ASSIGN_OR_RETURN(const FloatType type, ToFloatType(given.type));
  return Output(given.data, given.size, type, given.row_stride);
}

template <typename Body>
tbe_status WithContext(tbe_context* context, const Body& body) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(context);
    return body(*context->context);
  });
}

tbe_status LookUp(absl::Status (Context::*call)(const Request&, const Output&, Stream),
                  tbe_context* context, const tbe_request* request, const tbe_output* out,
                  tbe_stream stream) {
  return WithContext(context, [&](Context& self) -> absl::Status {
    TBE_ASSIGN_OR_RETURN(const Request converted, ToRequest(request));
    TBE_ASSIGN_OR_RETURN(const Output output, ToOutput(out));
    return (self.*call)(converted, output, stream);
  });
}

tbe_status LookUpFromHost(decltype(PooledFromHost)* call, const tbe_engine* engine,
                          tbe_context* context, const tbe_request* request, const tbe_output* out) {
  return WithContext(context, [&](Context& self) -> absl::Status {
    TBE_REQUIRE(engine);
    TBE_ASSIGN_OR_RETURN(const Request converted, ToRequest(request));
    TBE_ASSIGN_OR_RETURN(const Output output, ToOutput(out));
    return call(*engine->engine, self, converted, output);
  });
}

}  // namespace

// Functions of C linkage are the same in every namespace.
extern "C" {

tbe_status tbe_thread_pool_create(int32_t threads, tbe_thread_pool** pool) {
  return Create(pool, [&]() -> absl::StatusOr<tbe_thread_pool> {
    TBE_ASSIGN_OR_RETURN(auto made, NewThreadPool(threads));
    return tbe_thread_pool{std::move(made)};
  });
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
  return Create(engine, [&]() -> absl::StatusOr<tbe_engine> {
    TBE_REQUIRE(model);
    TBE_REQUIRE(device);
    TBE_ASSIGN_OR_RETURN(const DeviceOptions converted, ToDeviceOptions(options));
    TBE_ASSIGN_OR_RETURN(auto made, CreateEngine(model->model, device, converted));
    return tbe_engine{made->description(), std::move(made)};
  });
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
    *table = plan.features()[index].table;
    *column = plan.features()[index].column;
    return absl::OkStatus();
  });
}

const char* tbe_engine_description(const tbe_engine* engine) {
  return engine != nullptr ? engine->description.c_str() : "";
}

tbe_status tbe_engine_allocate(const tbe_engine* engine, int64_t bytes, tbe_buffer** buffer) {
  return Create(buffer, [&]() -> absl::StatusOr<tbe_buffer> {
    TBE_REQUIRE(engine);
    TBE_ASSIGN_OR_RETURN(Buffer allocated, engine->engine->Allocate(bytes));
    return tbe_buffer{std::move(allocated)};
  });
}

tbe_status tbe_engine_copy(const tbe_engine* engine, void* to, const void* from, int64_t bytes) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    if (bytes < 0) return InvalidArgument("cannot copy ", bytes, " bytes");
    if (bytes == 0) return absl::OkStatus();
    TBE_REQUIRE(to);
    TBE_REQUIRE(from);
    return engine->engine->Copy(to, from, bytes);
  });
}

void* tbe_buffer_data(const tbe_buffer* buffer) {
  return buffer != nullptr ? buffer->buffer.data() : nullptr;
}

void tbe_buffer_free(tbe_buffer* buffer) { delete buffer; }

void tbe_engine_free(tbe_engine* engine) { delete engine; }

tbe_status tbe_context_create(const tbe_engine* engine, const tbe_context_options* options,
                              tbe_context** context) {
  return Create(context, [&]() -> absl::StatusOr<tbe_context> {
    TBE_REQUIRE(engine);
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    ContextOptions converted;
    if (given.max_ids != 0) converted.max_ids = given.max_ids;
    if (given.max_bags != 0) converted.max_bags = given.max_bags;
    if (given.skip_bad_ids != 0) converted.bad_ids = BadIds::kSkip;
    TBE_ASSIGN_OR_RETURN(auto made, engine->engine->NewContext(converted));
    return tbe_context{std::move(made)};
  });
}

tbe_status tbe_pooled(tbe_context* context, const tbe_request* request, const tbe_output* out,
                      tbe_stream stream) {
  return LookUp(&Context::Pooled, context, request, out, stream);
}

tbe_status tbe_sequence(tbe_context* context, const tbe_request* request, const tbe_output* out,
                        tbe_stream stream) {
  return LookUp(&Context::Sequence, context, request, out, stream);
}

tbe_status tbe_gather_packed(tbe_context* context, const tbe_request* request, void* out,
                             int64_t out_bytes, tbe_stream stream) {
  return WithContext(context, [&](Context& self) -> absl::Status {
    TBE_ASSIGN_OR_RETURN(const Request converted, ToRequest(request));
    return self.GatherPacked(converted, {out, out_bytes}, stream);
  });
}

tbe_status tbe_dequantize(tbe_context* context, const void* packed, int64_t rows, int32_t dim,
                          tbe_format format, const tbe_output* out, tbe_stream stream) {
  return WithContext(context, [&](Context& self) -> absl::Status {
    TBE_ASSIGN_OR_RETURN(const RowFormat row_format, ToFormat(format));
    TBE_ASSIGN_OR_RETURN(const Output output, ToOutput(out));
    return self.Dequantize({packed, rows, dim, row_format}, output, stream);
  });
}

tbe_status tbe_pooled_from_host(const tbe_engine* engine, tbe_context* context,
                                const tbe_request* request, const tbe_output* out) {
  return LookUpFromHost(PooledFromHost, engine, context, request, out);
}

tbe_status tbe_sequence_from_host(const tbe_engine* engine, tbe_context* context,
                                  const tbe_request* request, const tbe_output* out) {
  return LookUpFromHost(SequenceFromHost, engine, context, request, out);
}

tbe_status tbe_wait(tbe_context* context) {
  return WithContext(context, [](Context& self) { return self.Wait(); });
}

tbe_status tbe_wait_on(tbe_context* context, tbe_stream replayed_on) {
  return WithContext(context, [&](Context& self) { return self.Wait(replayed_on); });
}

tbe_status tbe_poll(tbe_context* context) {
  return WithContext(context, [](Context& self) { return self.Poll(); });
}

int64_t tbe_context_bad_id_count(const tbe_context* context) {
  return context != nullptr ? context->context->bad_id_count() : 0;
}

int64_t tbe_context_scratch_bytes(const tbe_context* context) {
  return context != nullptr ? context->context->scratch_bytes() : 0;
}

void tbe_context_free(tbe_context* context) { delete context; }

}  // extern "C"
}  // namespace tbe::capi
