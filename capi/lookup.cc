// These are the C functions for lookups, contexts and replays.
#include "capi/boundary.h"
#include "tbe/device/host_lookup.h"

struct tbe_context {
  std::unique_ptr<tbe::Context> context;
};

struct tbe_replay {
  tbe::Replay replay;
};

namespace tbe::capi {
namespace {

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

tbe_status LookUpInEngine(decltype(&Engine::Pooled) call, const tbe_engine* engine,
                          const tbe_request* request, const tbe_output* out,
                          const tbe_lookup_options* options) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    TBE_ASSIGN_OR_RETURN(const Request converted, ToRequest(request));
    TBE_ASSIGN_OR_RETURN(const Output output, ToOutput(out));
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    LookupOptions how = {given.skip_bad_ids != 0 ? BadIds::kSkip : BadIds::kError, given.version};
    how.request_on_host = given.request_on_host != 0;
    if (given.on_gpu != 0 || how.request_on_host) how.stream = given.stream;
    how.wait = given.no_wait == 0;
    how.graph = given.graph;
    return (*engine->engine.*call)(converted, output, how);
  });
}

tbe_status GiveShape(decltype(&Plan::PooledOutputShape) call, const tbe_engine* engine,
                     const tbe_request* request, tbe_shape* shape) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    TBE_REQUIRE(shape);
    TBE_ASSIGN_OR_RETURN(const Request converted, ToRequest(request));
    TBE_ASSIGN_OR_RETURN(const OutputShape found, (engine->engine->plan().*call)(converted));
    *shape = {found.rows, found.columns};
    return absl::OkStatus();
  });
}

}  // namespace

extern "C" {

tbe_status tbe_pooled_shape(const tbe_engine* engine, const tbe_request* request,
                            tbe_shape* shape) {
  return GiveShape(&Plan::PooledOutputShape, engine, request, shape);
}

tbe_status tbe_sequence_shape(const tbe_engine* engine, const tbe_request* request,
                              tbe_shape* shape) {
  return GiveShape(&Plan::SequenceOutputShape, engine, request, shape);
}

tbe_status tbe_sequence_shapes_by_feature(const tbe_engine* engine, const tbe_request* request,
                                          tbe_shape* shapes) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    TBE_REQUIRE(shapes);
    TBE_ASSIGN_OR_RETURN(const Request converted, ToRequest(request));
    TBE_ASSIGN_OR_RETURN(const auto found,
                         engine->engine->plan().SequenceShapesByFeature(converted));
    for (const OutputShape& shape : found) *shapes++ = {shape.rows, shape.columns};
    return absl::OkStatus();
  });
}

tbe_status tbe_pooled_parts_by_feature(const tbe_engine* engine, const tbe_request* request,
                                       tbe_part* parts) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    TBE_REQUIRE(parts);
    TBE_ASSIGN_OR_RETURN(const Request converted, ToRequest(request));
    TBE_ASSIGN_OR_RETURN(const auto found, engine->engine->plan().PooledPartsByFeature(converted));
    for (const OutputPart& part : found) *parts++ = {part.offset, part.rows, part.columns};
    return absl::OkStatus();
  });
}

tbe_status tbe_engine_pooled(const tbe_engine* engine, const tbe_request* request,
                             const tbe_output* out, const tbe_lookup_options* options) {
  return LookUpInEngine(&Engine::Pooled, engine, request, out, options);
}

tbe_status tbe_engine_sequence(const tbe_engine* engine, const tbe_request* request,
                               const tbe_output* out, const tbe_lookup_options* options) {
  return LookUpInEngine(&Engine::Sequence, engine, request, out, options);
}

tbe_status tbe_engine_wait(const tbe_engine* engine) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(engine);
    return engine->engine->Wait();
  });
}

int64_t tbe_engine_bad_id_count(const tbe_engine* engine) {
  return engine != nullptr ? engine->engine->bad_id_count() : 0;
}

tbe_status tbe_engine_begin_replay(const tbe_engine* engine, uint64_t graph, tbe_stream stream,
                                   tbe_replay** replay) {
  return Create(replay, [&]() -> absl::StatusOr<Replay> {
    TBE_REQUIRE(engine);
    return engine->engine->BeginReplay(stream, graph);
  });
}

tbe_status tbe_replay_begin(tbe_context* const* contexts, int32_t count, tbe_stream stream,
                            tbe_replay** replay) {
  return Create(replay, [&]() -> absl::StatusOr<Replay> {
    TBE_RETURN_IF_ERROR(CheckArray(contexts, count, INT32_MAX, "contexts"));
    std::vector<Context*> list(count);
    for (int i = 0; i < count; ++i)
      list[i] = contexts[i] != nullptr ? contexts[i]->context.get() : nullptr;
    return Replay::Begin(list, stream);
  });
}

int64_t tbe_replay_version(const tbe_replay* replay) {
  return replay != nullptr ? replay->replay.version() : 0;
}

tbe_status tbe_replay_end(tbe_replay* replay) {
  return Guard([&]() -> absl::Status {
    TBE_REQUIRE(replay);
    return replay->replay.End();
  });
}

void tbe_replay_free(tbe_replay* replay) { delete replay; }

tbe_status tbe_context_create(const tbe_engine* engine, const tbe_context_options* options,
                              tbe_context** context) {
  return Create(context, [&]() -> absl::StatusOr<std::unique_ptr<Context>> {
    TBE_REQUIRE(engine);
    TBE_ASSIGN_OR_RETURN(const auto given, OptionsOrDefaults(options));
    ContextOptions converted;
    if (given.max_ids != 0) converted.max_ids = given.max_ids;
    if (given.max_bags != 0) converted.max_bags = given.max_bags;
    if (given.skip_bad_ids != 0) converted.bad_ids = BadIds::kSkip;
    return engine->engine->NewContext(converted);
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

tbe_status tbe_begin_replay(tbe_context* context, tbe_stream stream) {
  return WithContext(context, [&](Context& self) { return self.BeginReplay(stream); });
}

tbe_status tbe_end_replay(tbe_context* context, tbe_stream stream) {
  return WithContext(context, [&](Context& self) { return self.EndReplay(stream); });
}

int64_t tbe_context_version(const tbe_context* context) {
  return context != nullptr ? context->context->version() : 0;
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
