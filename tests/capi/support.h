// What the tests of the C interface share.
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tbe/capi/tbe.h"

static inline void Check(int holds, const char* what, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: %s\nlast error: %s\n", line, what, tbe_last_error());
  exit(1);
}

#define CHECK(condition) Check(condition, #condition, __LINE__)
#define CHECK_OK(call) CHECK((call) == TBE_OK)
#define CHECK_FAILS(call, code, words) \
  CHECK((call) == (code) && strstr(tbe_last_error(), words) != NULL)
#define INT32S(array) ((tbe_indices){array, sizeof(array) / sizeof(int32_t), 0})
#define INT64S(array) ((tbe_indices){array, sizeof(array) / sizeof(int64_t), 1})

// Each row spans 15 steps of a power of two, so INT4 holds it exactly.
enum { kRows = 3, kDim = 4, kRowBytes = 6 };
static const float kFloats[kRows][kDim] = {{0, 1, 2, 15}, {-8, 22, 0, 2}, {1, 1.5f, 8.5f, 4}};

static inline int Equal(const float* actual, const float* expected, size_t bytes) {
  for (size_t i = 0; i < bytes / sizeof(float); ++i) {
    if (actual[i] != expected[i]) return 0;
  }
  return 1;
}

static inline tbe_table* Quantize(const char* name) {
  const tbe_floats floats = {sizeof floats, .data = kFloats, .rows = kRows, .dim = kDim};
  tbe_table* table;
  CHECK_OK(tbe_table_quantize(name, &floats, NULL, &table));
  return table;
}

// An engine and a context, and one buffer on their device that holds a test's inputs and outputs.
typedef struct {
  tbe_engine* engine;
  tbe_context* context;
  tbe_buffer* buffer;
  size_t used;
} Server;

static inline Server Start(const tbe_model* model, const char* device,
                           const tbe_engine_options* options, const tbe_context_options* limits) {
  Server server = {0};
  CHECK_OK(tbe_engine_create(model, device, options, &server.engine));
  CHECK_OK(tbe_context_create(server.engine, limits, &server.context));
  CHECK_OK(tbe_engine_allocate(server.engine, 4096, &server.buffer));
  return server;
}

static inline void Stop(Server* server) {
  tbe_engine_free(server->engine);
  tbe_context_free(server->context);
  tbe_buffer_free(server->buffer);
}

static inline void* Reserve(Server* server) {
  server->used += 256;
  return (char*)tbe_buffer_data(server->buffer) + server->used - 256;
}

static inline tbe_indices Send(Server* server, tbe_indices host) {
  void* data = Reserve(server);
  CHECK_OK(tbe_engine_copy(server->engine, data, host.data, host.size * (host.is_int64 ? 8 : 4)));
  return (tbe_indices){data, host.size, host.is_int64};
}

static inline tbe_output NewOutput(Server* server) {
  return (tbe_output){sizeof(tbe_output), .data = Reserve(server), .size = 64};
}

static inline tbe_status Finish(Server* server, tbe_status queued) {
  return queued != TBE_OK ? queued : tbe_wait(server->context);
}

static inline int Holds(Server* server, const tbe_output* out, const float* expected,
                        size_t bytes) {
  float actual[64];
  CHECK_OK(tbe_engine_copy(server->engine, actual, out->data, (int64_t)bytes));
  return Equal(actual, expected, bytes);
}

typedef struct {
  char text[4096];
} Path;

static inline Path TemporaryPath(const char* name) {
  const char* folder = getenv("TEST_TMPDIR");
  Path path;
  snprintf(path.text, sizeof path.text, "%s/%s", folder != NULL ? folder : "/tmp", name);
  return path;
}

static inline void* Allocate(void* live_bytes, int64_t bytes) {
  *(int64_t*)live_bytes += bytes;
  return aligned_alloc(256, (bytes + 255) / 256 * 256);
}

static inline void Deallocate(void* live_bytes, void* data, int64_t bytes) {
  *(int64_t*)live_bytes -= bytes;
  free(data);
}

// Makes `value` the struct of a header that ends before `field`. What follows it in memory would
// make the call fail, or crash, if it were read.
#define END_BEFORE(value, field) \
  EndAt(&(value), (char*)&(value).field - (char*)&(value), sizeof(value))

static inline void EndAt(void* sized, size_t size, size_t full_size) {
  memcpy(sized, &size, sizeof size);
  memset((char*)sized + size, 0x7F, full_size - size);
}

static inline const char* GpuIfAny(void) {
  const char* required = getenv("TBE_REQUIRE_GPU");
  return required != NULL && strcmp(required, "1") == 0 ? "cuda" : "auto";
}
