// Uses libtbe.so as a C program does. Lookups run on the CPU, and on whichever device "auto" picks.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tbe/capi/tbe.h"
#include "tests/capi/support.h"

// The floats as "borrowed" (FP32) and "int4", and with remaps as "pruned" and "sparse".
static tbe_model* MakeModel(void) {
  const tbe_layout layout = {sizeof layout, .data = kFloats, .rows = kRows, .dim = kDim,
                             .format = TBE_FP32};
  const int32_t rows[] = {2, -1, 0};
  const int64_t pairs[] = {INT64_C(1) << 40, 1};
  tbe_table* tables[] = {NULL, Quantize("int4"), Quantize("pruned"), Quantize("sparse")};
  CHECK_OK(tbe_table_borrow("borrowed", &layout, &tables[0]));
  CHECK_OK(tbe_table_set_array_remap(tables[2], INT32S(rows)));
  CHECK_OK(tbe_table_set_hash_remap(tables[3], INT64S(pairs)));
  tbe_model* model;
  CHECK_OK(tbe_model_create(tables, 4, &model));
  for (int i = 0; i < 4; ++i) tbe_table_free(tables[i]);
  return model;
}

static void TestPooled(const tbe_model* model, const char* device) {
  const tbe_feature features[] = {
      {"int4", TBE_SUM}, {"borrowed", TBE_MEAN}, {"pruned", TBE_SUM}, {"sparse", TBE_SUM}};
  const tbe_engine_options options = {sizeof options, .features = features, .feature_count = 4};
  Server server = Start(model, device, &options, NULL);
  CHECK(tbe_engine_width(server.engine) == 16 && tbe_engine_feature_count(server.engine) == 4);
  CHECK(tbe_context_scratch_bytes(server.context) >= 0);

  const int64_t ids[] = {0, 1, 0, 2, 0, 1, INT64_C(1) << 40, 7};
  const int32_t lengths[] = {2, 2, 2, 2};
  const float expected[] = {-8, 23, 2, 17, .5f, 1.25f, 5.25f, 9.5f, 1, 1.5f, 8.5f, 4, -8, 22, 0, 2};
  const tbe_request request = {sizeof request, .indices = Send(&server, INT64S(ids)),
                               .lengths = Send(&server, INT32S(lengths))};
  const tbe_output out = NewOutput(&server);
  CHECK_OK(Finish(&server, tbe_pooled(server.context, &request, &out, NULL)));
  CHECK(Holds(&server, &out, expected, sizeof expected));
  Stop(&server);
}

static const tbe_feature kInt4Feature = {"int4", TBE_SUM};
static const tbe_engine_options kInt4Only = {sizeof kInt4Only, .features = &kInt4Feature,
                                             .feature_count = 1};

static void TestSequenceAndPackedRows(const tbe_model* model, const char* device) {
  Server server = Start(model, device, &kInt4Only, NULL);
  const int32_t ids[] = {2, -1, 0, 99};
  const int32_t offsets[] = {0, 3};
  const float expected[] = {1, 1.5f, 8.5f, 4, 0, 0, 0, 0, 0, 1, 2, 15};
  const tbe_request request = {sizeof request, .indices = Send(&server, INT32S(ids)),
                               .offsets = Send(&server, INT32S(offsets)),
                               .indices_are_capacity = 1};
  tbe_output out = NewOutput(&server);
  CHECK_OK(Finish(&server, tbe_sequence(server.context, &request, &out, NULL)));
  CHECK(Holds(&server, &out, expected, sizeof expected));

  void* packed = Reserve(&server);
  out = NewOutput(&server);
  CHECK_OK(tbe_gather_packed(server.context, &request, packed, 256, NULL));
  CHECK_OK(tbe_dequantize(server.context, packed, 3, kDim, TBE_INT4, &out, NULL));
  CHECK_OK(tbe_wait_on(server.context, NULL));
  CHECK(Holds(&server, &out, expected, sizeof expected));
  Stop(&server);
}

static void TestBadIds(const tbe_model* model, const char* device, int skip) {
  const tbe_context_options limits = {sizeof limits, .max_ids = 2, .skip_bad_ids = skip};
  Server server = Start(model, device, &kInt4Only, &limits);
  const int32_t ids[] = {1, 77, 0};
  const int32_t offsets[] = {0, 2};
  tbe_request request = {sizeof request, .indices = Send(&server, INT32S(ids)),
                         .offsets = Send(&server, INT32S(offsets))};
  const tbe_output out = NewOutput(&server);
  CHECK(tbe_pooled(server.context, &request, &out, NULL) != TBE_OK);  // past max_ids

  request.indices.size = 2;
  const tbe_status status = Finish(&server, tbe_pooled(server.context, &request, &out, NULL));
  if (skip) {
    CHECK_OK(status);
  } else {
    CHECK_FAILS(status, TBE_OUT_OF_RANGE, "id 77 at position 1");
  }
  CHECK_OK(tbe_poll(server.context));
  CHECK(tbe_context_bad_id_count(server.context) == 1);
  CHECK(Holds(&server, &out, kFloats[1], sizeof kFloats[1]));
  Stop(&server);
}

static tbe_model* SaveAndLoad(const tbe_model* model) {
  const Path file = TemporaryPath("capi_test.safetensors");
  const char* path = file.text;
  tbe_model* loaded;
  CHECK_OK(tbe_model_save(model, path));
  CHECK_OK(tbe_model_load(path, NULL, &loaded));

  const char* name;
  tbe_layout layout = {sizeof layout, .data = NULL};
  CHECK(tbe_model_table_count(loaded) == 4);
  CHECK_OK(tbe_model_table(loaded, 2, &name, &layout));
  CHECK(strcmp(name, "pruned") == 0 && layout.rows == kRows && layout.dim == kDim);
  CHECK(layout.format == TBE_INT4 && layout.stride == kRowBytes && !layout.on_gpu);
  CHECK(layout.remap_kind == TBE_REMAP_ARRAY && layout.remap_size == 3);
  CHECK_FAILS(tbe_model_table(loaded, 4, &name, &layout), TBE_INVALID_ARGUMENT, "no table 4");

  tbe_model* missing = loaded;
  CHECK(remove(path) == 0);
  CHECK_FAILS(tbe_model_load(path, NULL, &missing), TBE_NOT_FOUND, "capi_test.safetensors");
  CHECK(missing == NULL);
  return loaded;
}

static void RunInTurn(void* runs, int32_t workers, void (*work)(void*, int32_t), void* job) {
  ++*(int*)runs;
  for (int32_t worker = 0; worker < workers; ++worker) work(job, worker);
}

static void TestAllocatorAndExecutor(const tbe_model* model) {
  enum { kBags = 1 << 12, kLength = 64 };
  static int32_t ids[kBags * kLength];
  static int32_t lengths[kBags];
  static float sums[kBags][kDim];
  for (int i = 0; i < kBags; ++i) lengths[i] = kLength;

  int64_t live_bytes = 0;
  int runs = 0;
  tbe_engine_options options = kInt4Only;
  options.cpu_allocator = (tbe_allocator){&live_bytes, Allocate, Deallocate};
  options.executor = (tbe_executor){&runs, 3, RunInTurn};
  options.target = tbe_cpu_target(0);
  Server server = Start(model, "cpu", &options, NULL);
  CHECK(tbe_engine_gpu(server.engine) == -1);
  CHECK(strstr(tbe_engine_description(server.engine), options.target) != NULL);

  const tbe_request request = {sizeof request, .indices = INT32S(ids), .lengths = INT32S(lengths)};
  const tbe_output out = {sizeof out, .data = sums, .size = sizeof sums / sizeof(float)};
  CHECK_OK(tbe_pooled(server.context, &request, &out, NULL));
  for (int i = 0; i < kBags; ++i) CHECK(sums[i][3] == kLength * kFloats[0][3]);
  CHECK(runs > 0 && live_bytes > 0);
  Stop(&server);
  CHECK(live_bytes == 0);
}

static void TestEnginesShareAThreadPool(const tbe_model* model) {
  tbe_thread_pool* pool;
  CHECK_FAILS(tbe_thread_pool_create(-1, &pool), TBE_INVALID_ARGUMENT, "thread count");
  CHECK_OK(tbe_thread_pool_create(3, &pool));
  tbe_engine_options options = kInt4Only;
  options.executor = tbe_thread_pool_executor(pool);
  Server servers[] = {Start(model, "cpu", &options, NULL), Start(model, "cpu", &options, NULL)};

  enum { kBags = 1 << 12, kLength = 64 };
  static int32_t ids[kBags * kLength];
  static int32_t lengths[kBags];
  static float sums[2][kBags][kDim];
  for (int i = 0; i < kBags; ++i) lengths[i] = kLength;
  const tbe_request request = {sizeof request, .indices = INT32S(ids), .lengths = INT32S(lengths)};
  for (int s = 0; s < 2; ++s) {
    CHECK(strstr(tbe_engine_description(servers[s].engine), "3 threads") != NULL);
    const tbe_output out = {sizeof out, .data = sums[s], .size = kBags * kDim};
    CHECK_OK(tbe_pooled(servers[s].context, &request, &out, NULL));
    for (int i = 0; i < kBags; ++i) CHECK(sums[s][i][3] == kLength * kFloats[0][3]);
    Stop(&servers[s]);
  }
  tbe_thread_pool_free(pool);
}

static void Remember(void* text, const char* line) { snprintf(text, 256, "%s", line); }

static void TestAutoSaysWhatItPicked(const tbe_model* model) {
  char line[256] = "";
  const tbe_engine_options options = {sizeof options, .log = Remember, .log_user = line};
  Server server = Start(model, "auto", &options, NULL);
  CHECK(strstr(line, tbe_engine_description(server.engine)) != NULL);

  tbe_model* uploaded;
  const int gpu = tbe_engine_gpu(server.engine);
  CHECK(tbe_model_upload(model, 0, NULL, &uploaded) == (gpu == 0 ? TBE_OK : TBE_UNAVAILABLE));
  CHECK(tbe_check_gpu(0) == (gpu == 0 ? TBE_OK : TBE_UNAVAILABLE));
  if (gpu == 0) TestPooled(uploaded, "cuda");
  tbe_model_free(uploaded);
  Stop(&server);
}

static void TestWrongCalls(const tbe_model* model) {
  tbe_engine* engine;
  CHECK_FAILS(tbe_engine_create(NULL, "cpu", NULL, &engine), TBE_INVALID_ARGUMENT, "`model`");
  CHECK_FAILS(tbe_engine_create(model, "cpu", NULL, NULL), TBE_INVALID_ARGUMENT, "handle");
  CHECK_FAILS(tbe_engine_create(model, "tpu", NULL, &engine), TBE_INVALID_ARGUMENT, "\"tpu\"");
  CHECK_FAILS(tbe_pooled(NULL, NULL, NULL, NULL), TBE_INVALID_ARGUMENT, "`context`");
  CHECK(tbe_row_bytes(TBE_INT4, kDim) == kRowBytes && tbe_row_bytes(TBE_INT4, INT32_MAX) == 0);
  CHECK(tbe_cpu_target(-1) == NULL && tbe_cpu_target(1000) == NULL);

  tbe_table* table;
  const float infinite[] = {0, INFINITY};
  const tbe_floats floats = {sizeof floats, .data = infinite, .rows = 1, .dim = 2};
  const tbe_layout layout = {sizeof layout, .format = 256 + TBE_INT4};
  CHECK_FAILS(tbe_table_quantize("wild", &floats, NULL, &table), TBE_INVALID_ARGUMENT, "wild");
  CHECK_FAILS(tbe_table_borrow("t", &layout, &table), TBE_INVALID_ARGUMENT, "format 258");
}

static void TestBorrowedRowsAreChecked(void) {
  const uint8_t row[] = {0, 0xFF, 7, 9, 0, 0x3C, 0, 0};  // It ends in its scale, 1, and its bias.
  const tbe_layout layout = {sizeof layout, .data = row, .rows = 1, .dim = 4, .format = TBE_INT8};
  tbe_table* table;
  tbe_model* model;
  CHECK_OK(tbe_table_borrow("theirs", &layout, &table));
  CHECK_FAILS(tbe_model_create(&table, 1, &model), TBE_INVALID_ARGUMENT, "\"theirs\": row 0");
  tbe_table_free(table);
}

static void TestStructsOfOtherVersions(const tbe_model* model) {
  struct {
    tbe_engine_options known;
    int64_t added;
  } newer = {{.struct_size = sizeof newer}, 0};
  tbe_engine* engine;
  CHECK_OK(tbe_engine_create(model, "cpu", &newer.known, &engine));
  tbe_engine_free(engine);
  newer.added = 1;
  CHECK_FAILS(tbe_engine_create(model, "cpu", &newer.known, &engine), TBE_UNIMPLEMENTED, "field");
  const size_t wrong_sizes[] = {0, sizeof(void*), sizeof newer.known - 1, 1 << 20};
  for (int i = 0; i < 4; ++i) {
    newer.known.struct_size = wrong_sizes[i];
    CHECK_FAILS(tbe_engine_create(model, "cpu", &newer.known, &engine), TBE_INVALID_ARGUMENT,
                "struct_size");
  }
}

static void TestShorterStructs(void) {
  tbe_floats floats = {0, .data = kFloats, .rows = kRows, .dim = kDim};
  tbe_quantize_options how = {0, .format = TBE_FP16};
  tbe_layout lent = {0, .data = kFloats, .rows = kRows, .dim = kDim, .format = TBE_FP32};
  END_BEFORE(floats, row_stride);
  END_BEFORE(how, stride);
  END_BEFORE(lent, gpu);
  tbe_table* tables[2];
  tbe_model* model;
  CHECK_OK(tbe_table_quantize("half", &floats, &how, &tables[0]));
  CHECK_OK(tbe_table_borrow("lent", &lent, &tables[1]));
  CHECK_OK(tbe_model_create(tables, 2, &model));

  const char* name;
  tbe_layout layout = {0};
  END_BEFORE(layout, gpu);
  CHECK_OK(tbe_model_table(model, 0, &name, &layout));
  CHECK(layout.format == TBE_FP16 && layout.struct_size == offsetof(tbe_layout, gpu));
  CHECK(layout.gpu == 0x7F7F7F7F);  // not written either

  const tbe_feature feature = {"half", TBE_SUM};
  tbe_engine_options options = {0, .features = &feature, .feature_count = 1};
  tbe_context_options limits = {0, .max_ids = 1};
  END_BEFORE(options, target);
  END_BEFORE(limits, max_bags);
  Server server = Start(model, "cpu", &options, &limits);

  int32_t ids[] = {1};
  const int32_t offsets[] = {0, 1};
  float row[kDim];
  tbe_request request = {0, .indices = INT32S(ids), .offsets = INT32S(offsets)};
  tbe_output out = {0, .data = row, .size = kDim};
  END_BEFORE(request, lengths);
  END_BEFORE(out, type);
  CHECK_OK(tbe_pooled(server.context, &request, &out, NULL));
  CHECK(Equal(row, kFloats[1], sizeof row));
  ids[0] = kRows;
  CHECK(tbe_pooled(server.context, &request, &out, NULL) == TBE_OUT_OF_RANGE);

  Stop(&server);
  tbe_model_free(model);
  for (int i = 0; i < 2; ++i) tbe_table_free(tables[i]);
}

static void TestFromHost(const tbe_model* model, const char* device) {
  const tbe_feature features[] = {{"int4", TBE_SUM}, {"borrowed", TBE_SUM}};
  const tbe_engine_options options = {sizeof options, .features = features, .feature_count = 2};
  Server server = Start(model, device, &options, NULL);
  int32_t table;
  int64_t column;
  CHECK_OK(tbe_engine_feature(server.engine, 1, &table, &column));
  CHECK(table == tbe_model_find(model, "borrowed") && table == 0 && column == kDim);
  CHECK(tbe_model_find(model, "lost") == -1);
  CHECK_FAILS(tbe_engine_feature(server.engine, 2, &table, &column), TBE_INVALID_ARGUMENT,
              "no feature 2");

  int32_t ids[] = {0, 1, 2};
  const int32_t lengths[] = {2, 1};
  const float sums[] = {-8, 23, 2, 17, 1, 1.5f, 8.5f, 4};
  float actual[kRows * kDim];
  const tbe_request request = {sizeof request, .indices = INT32S(ids), .lengths = INT32S(lengths)};
  const tbe_output out = {sizeof out, .data = actual, .size = sizeof actual / sizeof(float)};
  CHECK_OK(tbe_pooled_from_host(server.engine, server.context, &request, &out));
  CHECK(Equal(actual, sums, sizeof sums));
  CHECK_OK(tbe_sequence_from_host(server.engine, server.context, &request, &out));
  CHECK(Equal(actual, (const float*)kFloats, sizeof kFloats));
  ids[2] = 77;
  CHECK_FAILS(tbe_pooled_from_host(server.engine, server.context, &request, &out), TBE_OUT_OF_RANGE,
              "id 77");
  Stop(&server);
}

static void TestQuantizationError(void) {
  const float rows[][3] = {{0, 1, 15}, {0, 1.25f, 15}};
  const tbe_floats floats = {sizeof floats, .data = rows, .rows = 2, .dim = 3};
  tbe_quantization_error error;
  const tbe_quantize_options options = {sizeof options, .error = &error};
  tbe_table* table;
  CHECK_OK(tbe_table_quantize("t", &floats, &options, &table));
  CHECK(error.worst_row == 1 && fabs(error.worst_row_relative - 0.01661) < 1e-5);
  CHECK(fabs(error.relative - 0.01175) < 1e-5);
  tbe_table_free(table);
}

static void TestQuantizeOnGpu(const tbe_model* on_host, const char* device) {
  Server server = Start(on_host, device, &kInt4Only, NULL);
  void* data = Reserve(&server);
  CHECK_OK(tbe_engine_copy(server.engine, data, kFloats, sizeof kFloats));
  const tbe_floats floats = {sizeof floats, .data = data, .rows = kRows, .dim = kDim, .on_gpu = 1};
  tbe_quantization_error error;
  const tbe_quantize_options search = {sizeof search, .method = TBE_SEARCH};
  const tbe_quantize_options measure = {sizeof measure, .error = &error};
  tbe_table* table;
  CHECK_FAILS(tbe_table_quantize("t", &floats, &search, &table), TBE_INVALID_ARGUMENT, "a GPU");
  CHECK_FAILS(tbe_table_quantize("t", &floats, &measure, &table), TBE_INVALID_ARGUMENT, "a GPU");

  const int has_gpu = tbe_engine_gpu(server.engine) == 0;
  CHECK(tbe_table_quantize("t", &floats, NULL, &table) == (has_gpu ? TBE_OK : TBE_UNAVAILABLE));
  if (has_gpu) {
    tbe_model* model;
    const char* name;
    tbe_layout made = {sizeof made, .data = NULL};
    tbe_layout expected = made;
    char rows[kRows * kRowBytes];
    CHECK_OK(tbe_model_create(&table, 1, &model));
    CHECK_OK(tbe_model_table(model, 0, &name, &made));
    CHECK_OK(tbe_model_table(on_host, tbe_model_find(on_host, "int4"), &name, &expected));
    CHECK(made.on_gpu && made.gpu == 0 && made.stride == expected.stride);
    CHECK_OK(tbe_engine_copy(server.engine, rows, made.data, sizeof rows));
    CHECK(memcmp(rows, expected.data, sizeof rows) == 0);
    tbe_model_free(model);
  }
  tbe_table_free(table);
  Stop(&server);
}

static void NoteTable(void* notes, const char* table, const tbe_quantization_error* error) {
  sprintf((char*)notes + strlen(notes), "+%s(%g) ", table, error->relative);
}

static void NoteLeftOut(void* notes, const char* key, const char* reason) {
  CHECK(reason[0] != '\0');
  sprintf((char*)notes + strlen(notes), "-%s ", key);
}

static tbe_format FormatIn(const char* path, const char* table) {
  tbe_model* model;
  tbe_layout layout = {sizeof layout, .data = NULL};
  CHECK_OK(tbe_model_load(path, NULL, &model));
  CHECK_OK(tbe_model_table(model, tbe_model_find(model, table), &table, &layout));
  tbe_model_free(model);
  return layout.format;
}

static void TestCheckpoints(void) {
  // The floats, and a row of PyTorch's 4-bit form: codes, then a scale of 1 and a bias of 0.
  const char header[] =
      "{\"floats\":{\"dtype\":\"F32\",\"shape\":[3,4],\"data_offsets\":[0,48]},"
      "\"packed\":{\"dtype\":\"U8\",\"shape\":[1,6],\"data_offsets\":[48,54]}}";
  const uint8_t packed[] = {0x10, 0xF2, 0, 0x3C, 0, 0};
  const uint64_t header_bytes = strlen(header);
  const Path input = TemporaryPath("capi_checkpoint.safetensors");
  const Path output = TemporaryPath("capi_converted.tbe");
  FILE* file = fopen(input.text, "wb");
  CHECK(file && fwrite(&header_bytes, 8, 1, file) && fwrite(header, header_bytes, 1, file) &&
        fwrite(kFloats, sizeof kFloats, 1, file) && fwrite(packed, sizeof packed, 1, file) &&
        fclose(file) == 0);

  CHECK_OK(tbe_convert_checkpoint(input.text, output.text, NULL));
  CHECK(FormatIn(output.text, "floats") == TBE_INT4);

  char notes[256] = "";
  const tbe_table_setting half = {"floats", TBE_FP16, 0};
  tbe_convert_options options = {sizeof options, .settings = &half,      .setting_count = 1,
                                 .user = notes,  .converted = NoteTable, .left_out = NoteLeftOut};
  CHECK_OK(tbe_convert_checkpoint(input.text, output.text, &options));
  CHECK(FormatIn(output.text, "floats") == TBE_FP16 && strcmp(notes, "+floats(0) -packed ") == 0);

  options = (tbe_convert_options){sizeof options, .format = TBE_INT4, .dim = kDim};
  CHECK_FAILS(tbe_convert_checkpoint(input.text, output.text, &options), TBE_INVALID_ARGUMENT,
              "dim");
  options.from = TBE_FROM_PYTORCH;
  CHECK_OK(tbe_convert_checkpoint(input.text, output.text, &options));
  CHECK(FormatIn(output.text, "packed") == TBE_INT4);

  file = fopen(output.text, "w");
  CHECK(file && fputs("These notes are no model.", file) >= 0 && fclose(file) == 0);
  CHECK_FAILS(tbe_convert_checkpoint(input.text, output.text, &options), TBE_FAILED_PRECONDITION,
              "force");
  options.force = 1;
  CHECK_OK(tbe_convert_checkpoint(input.text, output.text, &options));
  CHECK(remove(input.text) == 0 && remove(output.text) == 0);
}

int main(void) {
  tbe_model* made = MakeModel();
  tbe_model* model = SaveAndLoad(made);
  TestPooled(made, "cpu");
  tbe_model_free(made);

  const char* devices[] = {"cpu", GpuIfAny()};
  for (int i = 0; i < 2; ++i) {
    TestPooled(model, devices[i]);
    TestSequenceAndPackedRows(model, devices[i]);
    TestFromHost(model, devices[i]);
    TestBadIds(model, devices[i], 0);
    TestBadIds(model, devices[i], 1);
  }
  TestAllocatorAndExecutor(model);
  TestEnginesShareAThreadPool(model);
  TestAutoSaysWhatItPicked(model);
  TestWrongCalls(model);
  TestBorrowedRowsAreChecked();
  TestStructsOfOtherVersions(model);
  TestShorterStructs();
  TestQuantizationError();
  TestQuantizeOnGpu(model, devices[1]);
  TestCheckpoints();
  tbe_model_free(model);
  puts("passed");
  return 0;
}
