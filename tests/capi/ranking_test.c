// Uses features with options, batch sizes, default rows and FP8 output through libtbe.so. Lookups
// run on the CPU, and on whichever device "auto" picks.
#include <stddef.h>

#include "tbe/capi/tbe.h"
#include "tests/capi/support.h"

#define COUNT(array) ((int32_t)(sizeof(array) / sizeof((array)[0])))
#define SPEC(...) {sizeof(tbe_feature_spec), __VA_ARGS__}

// A compiled program has these sizes built in. Each struct has grown only past its old end, and not
// into padding that such a program leaves unset.
_Static_assert(sizeof(tbe_feature) == 16, "tbe_feature has no struct_size, so it cannot grow");
_Static_assert(offsetof(tbe_request, batch_sizes) == 96 &&
                   offsetof(tbe_layout, has_default_row) == 64 &&
                   offsetof(tbe_save_options, has_features) == 16 &&
                   offsetof(tbe_convert_options, features) == 96 &&
                   offsetof(tbe_engine_options, feature_specs) == 184 &&
                   offsetof(tbe_table_stats, missing_keys) == 112 &&
                   offsetof(tbe_lookup_options, request_on_host) == 56,
               "a struct has changed before its old end");

static const float kPositions[] = {2, 0.5f};
static const int64_t kKeys[] = {INT64_MIN, 7, -2};

// The table "keyed" has kKeys, and its default row is the last.
static tbe_model* MakeModel(void) {
  const tbe_layout positions = {sizeof positions, .data = kPositions, .rows = 2, .dim = 1,
                                .format = TBE_FP32};
  tbe_table* tables[] = {Quantize("plain"), Quantize("keyed"), NULL};
  CHECK_OK(tbe_table_borrow("positions", &positions, &tables[2]));
  CHECK_OK(tbe_table_set_keys(tables[1], INT64S(kKeys)));
  CHECK_OK(tbe_table_set_default_row(tables[1], 2));
  tbe_model* model;
  CHECK_OK(tbe_model_create(tables, 3, &model));
  for (int i = 0; i < 3; ++i) tbe_table_free(tables[i]);
  return model;
}

static const tbe_feature_spec kSpecs[] = {
    SPEC(.table = "plain", .pooling = TBE_MAX, .modulo = 1),
    SPEC(.table = "keyed", .pooling = TBE_PADDED, .max_length = 2, .has_padding_id = 1),
    SPEC(.table = "plain", .position_weights = "positions"),
};

// Checks an engine that has the features of kSpecs.
static void CheckOptionsApply(const tbe_engine* engine) {
  const int64_t ids[] = {3, -2, /**/ 7, 99, 0, /**/ 0, 1};
  const int32_t lengths[] = {2, 3, 2};
  const float expected[] = {0, 22, 2, 15, /**/ 1, 1.5f, 8.5f, 4, 0, 0, 0, 0, /**/ -4, 13, 4, 31};
  float actual[COUNT(expected)];
  const tbe_request request = {sizeof request, .indices = INT64S(ids), .lengths = INT32S(lengths)};
  const tbe_output out = {sizeof out, .data = actual, .size = COUNT(actual)};
  CHECK(tbe_engine_width(engine) == COUNT(expected));
  CHECK_OK(tbe_engine_pooled(engine, &request, &out, NULL));
  CHECK(Equal(actual, expected, sizeof expected));
}

static void TestOptions(const tbe_model* model, const char* device) {
  const tbe_engine_options options = {sizeof options, .feature_specs = kSpecs,
                                      .feature_spec_count = COUNT(kSpecs)};
  tbe_engine *engine, *sibling;
  CHECK_OK(tbe_engine_create(model, device, &options, &engine));
  CHECK_OK(tbe_engine_with_feature_specs(engine, kSpecs, COUNT(kSpecs), &sibling));
  CheckOptionsApply(engine);
  CheckOptionsApply(sibling);

  tbe_stats* stats;
  tbe_table_stats keyed = {.struct_size = sizeof keyed};
  CHECK_OK(tbe_engine_stats(engine, &stats));
  CHECK_OK(tbe_stats_table(stats, 0, &keyed));
  CHECK(strcmp(keyed.name, "keyed") == 0 && keyed.missing_keys == 2);
  END_BEFORE(keyed, missing_keys);
  CHECK_OK(tbe_stats_table(stats, 0, &keyed));
  CHECK(keyed.missing_keys == 0x7F7F7F7F7F7F7F7F);
  tbe_stats_free(stats);
  tbe_engine_free(sibling);
  tbe_engine_free(engine);
}

static void TestStoredFeatures(const tbe_model* model, const char* device) {
  const Path path = TemporaryPath("capi_features.tbe");
  tbe_model *stored, *loaded;
  tbe_engine* engine;
  CHECK_OK(tbe_model_with_features(model, kSpecs, COUNT(kSpecs), &stored));
  CHECK_OK(tbe_model_save(stored, path.text));
  CHECK_OK(tbe_model_load(path.text, NULL, &loaded));
  CHECK(tbe_model_feature_count(model) == 0 && tbe_model_feature_count(loaded) == COUNT(kSpecs));
  tbe_feature_spec read[] = {SPEC(.table = NULL), SPEC(.table = NULL), SPEC(.table = NULL)};
  for (int i = 0; i < COUNT(read); ++i) CHECK_OK(tbe_model_feature(loaded, i, &read[i]));
  CHECK(read[0].pooling == TBE_MAX && read[0].modulo && !read[0].has_padding_id);
  CHECK(read[1].max_length == 2 && read[1].has_padding_id && read[1].position_weights == NULL);
  CHECK(strcmp(read[2].table, "plain") == 0 && strcmp(read[2].position_weights, "positions") == 0);
  CHECK_FAILS(tbe_model_feature(loaded, 3, read), TBE_INVALID_ARGUMENT, "no feature 3");
  CHECK_FAILS(tbe_model_feature(loaded, -1, read), TBE_INVALID_ARGUMENT, "no feature -1");
  CHECK_OK(tbe_engine_create(loaded, device, NULL, &engine));
  CheckOptionsApply(engine);
  tbe_model_free(loaded);

  for (int count = 0; count < 2; ++count) {
    const tbe_save_options other = {sizeof other, .has_features = 1, .features = kSpecs,
                                    .feature_count = count};
    CHECK_OK(tbe_engine_save_with_options(engine, path.text, &other, NULL));
    CHECK_OK(tbe_model_load(path.text, NULL, &loaded));
    CHECK(tbe_model_feature_count(loaded) == count);
    tbe_model_free(loaded);
  }
  const tbe_save_options half_set = {sizeof half_set, .features = kSpecs, .feature_count = 1};
  CHECK_FAILS(tbe_model_save_with_options(stored, path.text, &half_set), TBE_INVALID_ARGUMENT,
              "has_features");
  CHECK(remove(path.text) == 0);
  tbe_engine_free(engine);
  tbe_model_free(stored);
}

static void TestWithTables(const tbe_model* model) {
  tbe_model *stored, *changed;
  tbe_table* tables[3];
  CHECK_OK(tbe_model_with_features(model, kSpecs, COUNT(kSpecs), &stored));
  for (int i = 0; i < 3; ++i) CHECK_OK(tbe_model_share_table(model, i, &tables[i]));
  for (int count = 2; count <= 3; ++count) {  // The third table has the position weights.
    CHECK_OK(tbe_model_with_tables(stored, tables, count, &changed));
    CHECK(tbe_model_feature_count(changed) == (count == 3 ? COUNT(kSpecs) : 0));
    CHECK((tbe_model_check_default_order(changed) == TBE_OK) == (count == 3));
    tbe_model_free(changed);
  }
  tbe_table* stranger = Quantize("stranger");
  CHECK_FAILS(tbe_model_with_tables(model, &stranger, 1, &changed), TBE_INVALID_ARGUMENT,
              "stranger");
  tbe_table_free(stranger);
  for (int i = 0; i < 3; ++i) tbe_table_free(tables[i]);
  tbe_model_free(stored);
}

static void TestDefaultRowInALayout(const tbe_model* model) {
  const char* name;
  tbe_table* table;
  tbe_model* borrowed;
  tbe_layout layout = {.struct_size = sizeof layout};
  CHECK_OK(tbe_model_table(model, tbe_model_find(model, "plain"), &name, &layout));
  CHECK(!layout.has_default_row && layout.default_row == 0);
  CHECK_OK(tbe_table_borrow(name, &layout, &table));
  CHECK_FAILS(tbe_table_set_default_row(table, 0), TBE_INVALID_ARGUMENT, "only a keyed table");
  tbe_table_free(table);

  CHECK_OK(tbe_model_table(model, tbe_model_find(model, "keyed"), &name, &layout));
  CHECK(layout.has_default_row && layout.default_row == 2);
  layout.default_row = 1;
  CHECK_OK(tbe_table_borrow(name, &layout, &table));
  CHECK_FAILS(tbe_table_set_default_row(table, kRows), TBE_INVALID_ARGUMENT, "outside its 3 rows");
  CHECK_OK(tbe_model_create(&table, 1, &borrowed));
  tbe_table_free(table);
  CHECK_OK(tbe_model_table(borrowed, 0, &name, &layout));
  CHECK(layout.has_default_row && layout.default_row == 1);
  layout.has_default_row = 0;
  CHECK_FAILS(tbe_table_borrow(name, &layout, &table), TBE_INVALID_ARGUMENT, "has_default_row");
  tbe_model_free(borrowed);
}

static void TestWrongFeatures(const tbe_model* model) {
  const struct {
    tbe_feature_spec feature;
    tbe_status status;
    const char* words;
  } cases[] = {
      {SPEC(.table = NULL), TBE_INVALID_ARGUMENT, "feature 1: it names no table"},
      {SPEC(.table = "other"), TBE_NOT_FOUND, "no table \"other\""},
      {SPEC(.table = "plain", .pooling = TBE_NONE + 1), TBE_INVALID_ARGUMENT, "unknown pooling 5"},
      {SPEC(.table = "plain", .pooling = TBE_PADDED), TBE_INVALID_ARGUMENT, "needs a max_length"},
      {SPEC(.table = "plain", .max_length = -1), TBE_INVALID_ARGUMENT, "negative"},
      {SPEC(.table = "plain", .padding_id = 3), TBE_INVALID_ARGUMENT, "has_padding_id"},
      {SPEC(.table = "plain", .position_weights = ""), TBE_INVALID_ARGUMENT, "is empty"},
      {SPEC(.table = "keyed", .modulo = 1), TBE_INVALID_ARGUMENT, "keyed"},
      {{0, .table = "plain"}, TBE_INVALID_ARGUMENT, "struct_size"},
      {{offsetof(tbe_feature_spec, modulo), .table = "plain"}, TBE_INVALID_ARGUMENT, "the first's"},
  };
  tbe_model* stored;
  tbe_engine* engine;
  for (int i = 0; i < COUNT(cases); ++i) {
    const tbe_feature_spec list[] = {kSpecs[0], cases[i].feature};
    const tbe_engine_options options = {sizeof options, .feature_specs = list,
                                        .feature_spec_count = 2};
    CHECK_FAILS(tbe_model_with_features(model, list, 2, &stored), cases[i].status, cases[i].words);
    CHECK_FAILS(tbe_engine_create(model, "cpu", &options, &engine), cases[i].status,
                cases[i].words);
  }
  CHECK_FAILS(tbe_model_with_features(model, NULL, 1, &stored), TBE_INVALID_ARGUMENT, "null");
  CHECK_FAILS(tbe_model_with_features(model, kSpecs, -1, &stored), TBE_INVALID_ARGUMENT, "count");
  const tbe_feature plain = {"plain", TBE_SUM};
  const tbe_engine_options both = {sizeof both, .features = &plain, .feature_count = 1,
                                   .feature_specs = kSpecs, .feature_spec_count = 1};
  CHECK_FAILS(tbe_engine_create(model, "cpu", &both, &engine), TBE_INVALID_ARGUMENT, "not both");
}

static void TestAnArrayOfLongerSpecs(const tbe_model* model) {
  struct {
    tbe_feature_spec known;
    int64_t later;
  } list[] = {{kSpecs[0], 0}, {kSpecs[2], 0}};
  list[0].known.struct_size = list[1].known.struct_size = sizeof list[0];
  tbe_model* stored;
  tbe_feature_spec second = SPEC(.table = NULL);
  CHECK_OK(tbe_model_with_features(model, &list[0].known, 2, &stored));
  CHECK_OK(tbe_model_feature(stored, 1, &second));
  CHECK(strcmp(second.position_weights, "positions") == 0);
  tbe_model_free(stored);
  list[1].later = 1;
  CHECK_FAILS(tbe_model_with_features(model, &list[0].known, 2, &stored), TBE_UNIMPLEMENTED,
              "lacks");
}

// One user has the bag {0, 1}, and two candidates have the bags {2} and {1}.
static const tbe_feature kTwoSums[] = {{"plain", TBE_SUM}, {"plain", TBE_SUM}};
static const tbe_engine_options kRanker = {sizeof kRanker, .features = kTwoSums,
                                           .feature_count = 2};
static const int32_t kIds[] = {0, 1, 2, 1}, kLengths[] = {2, 1, 1}, kSizes[] = {1, 2};
#define USER -8, 23, 2, 17
#define FIRST 1, 1.5f, 8.5f, 4
#define SECOND -8, 22, 0, 2
static const float kExpanded[] = {USER, FIRST, USER, SECOND};

static void TestBatchSizes(const tbe_model* model, const char* device) {
  Server server = Start(model, device, &kRanker, NULL);
  tbe_request request = {sizeof request, .indices = Send(&server, INT32S(kIds)),
                         .lengths = Send(&server, INT32S(kLengths)), .batch_sizes = INT32S(kSizes)};
  const tbe_output out = NewOutput(&server);
  tbe_shape shape;
  CHECK_OK(tbe_pooled_shape(server.engine, &request, &shape));
  CHECK(shape.rows == 2 && shape.columns == 8);
  CHECK_OK(Finish(&server, tbe_pooled(server.context, &request, &out, NULL)));
  CHECK(Holds(&server, &out, kExpanded, sizeof kExpanded));

  const int64_t inverse[] = {0, -1, 0, /**/ 1, 1, 0}, bad[] = {0, 2};
  const float picked[] = {USER, SECOND, 0, 0, 0, 0, SECOND, USER, FIRST};
  request.inverse_indices = Send(&server, INT64S(inverse));
  CHECK_OK(Finish(&server, tbe_pooled(server.context, &request, &out, NULL)));
  CHECK(Holds(&server, &out, picked, sizeof picked));
  request.inverse_indices = Send(&server, INT64S(bad));
  CHECK_FAILS(Finish(&server, tbe_pooled(server.context, &request, &out, NULL)), TBE_OUT_OF_RANGE,
              "inverse_indices[1] is 2");
  request.batch_sizes.size = 1;
  CHECK_FAILS(tbe_pooled(server.context, &request, &out, NULL), TBE_INVALID_ARGUMENT,
              "batch_sizes");
  request.batch_sizes = (tbe_indices){NULL, 2, 0};
  CHECK_FAILS(tbe_pooled_shape(server.engine, &request, &shape), TBE_INVALID_ARGUMENT, "null");

  // A program that knows none of the new fields gets one batch size, and an expanded output.
  const int32_t even[] = {2, 0, 1, 1};
  const float by_sample[] = {USER, FIRST, 0, 0, 0, 0, SECOND};
  request.lengths = Send(&server, INT32S(even));
  END_BEFORE(request, batch_sizes);
  CHECK_OK(Finish(&server, tbe_pooled(server.context, &request, &out, NULL)));
  CHECK(Holds(&server, &out, by_sample, sizeof by_sample));
  Stop(&server);
}

static void TestParts(const tbe_model* model, const char* device) {
  const tbe_feature features[] = {{"plain", TBE_NONE}, {"plain", TBE_SUM}};
  const tbe_engine_options options = {sizeof options, .features = features, .feature_count = 2};
  tbe_engine* engine;
  CHECK_OK(tbe_engine_create(model, device, &options, &engine));
  tbe_request request = {sizeof request, .indices = INT32S(kIds), .lengths = INT32S(kLengths),
                         .batch_sizes = INT32S(kSizes)};
  float actual[16];
  tbe_part parts[2];
  const tbe_output out = {sizeof out, .data = actual, .size = COUNT(actual)};
  CHECK_FAILS(tbe_engine_pooled(engine, &request, &out, NULL), TBE_INVALID_ARGUMENT, "expand");
  CHECK_FAILS(tbe_pooled_parts_by_feature(engine, &request, parts), TBE_INVALID_ARGUMENT,
              "no parts");
  request.no_expand = 1;
  CHECK_FAILS(tbe_pooled_parts_by_feature(engine, &request, NULL), TBE_INVALID_ARGUMENT, "null");
  CHECK_OK(tbe_pooled_parts_by_feature(engine, &request, parts));
  CHECK(parts[0].rows == 2 && parts[0].columns == kDim && parts[1].rows == 2);
  CHECK_OK(tbe_engine_pooled(engine, &request, &out, NULL));
  const float candidates[] = {FIRST, SECOND};
  CHECK(Equal(actual + parts[0].offset, (const float*)kFloats, sizeof(float[2][kDim])));
  CHECK(Equal(actual + parts[1].offset, candidates, sizeof candidates));
  tbe_engine_free(engine);
}

static void TestRequestOnHost(const tbe_model* model, const char* device) {
  Server server = Start(model, device, &kRanker, NULL);
  for (int no_wait = 0; no_wait < 2; ++no_wait) {
    int32_t ids[COUNT(kIds)];
    memcpy(ids, kIds, sizeof ids);
    const tbe_request request = {sizeof request, .indices = INT32S(ids),
                                 .lengths = INT32S(kLengths), .batch_sizes = INT32S(kSizes)};
    const tbe_lookup_options options = {sizeof options, .no_wait = no_wait, .request_on_host = 1};
    const tbe_output out = NewOutput(&server);
    CHECK_OK(tbe_engine_pooled(server.engine, &request, &out, &options));
    memset(ids, 0x7F, sizeof ids);
    CHECK_OK(tbe_engine_wait(server.engine));
    CHECK(Holds(&server, &out, kExpanded, sizeof kExpanded));
  }
  Stop(&server);
}

static void TestFp8Output(const tbe_model* model, const char* device) {
  tbe_engine* engine;
  CHECK_OK(tbe_engine_create(model, device, &kRanker, &engine));
  const int32_t ids[] = {2, 1}, lengths[] = {1, 1};
  const float weights[] = {1, 100};
  // These are 1, 1.5, 8 (to which 8.5 is a tie) and 4, and then -448, 448, 0 and 192.
  const uint8_t expected[] = {0x38, 0x3C, 0x50, 0x48, 0xFE, 0x7E, 0x00, 0x74};
  uint8_t actual[COUNT(expected)];
  const tbe_request request = {sizeof request, .indices = INT32S(ids), .lengths = INT32S(lengths),
                               .weights = weights};
  const tbe_output out = {sizeof out, .data = actual, .size = 8, .type = TBE_FLOAT8_E4M3FN};
  CHECK_OK(tbe_engine_pooled(engine, &request, &out, NULL));
  CHECK(memcmp(actual, expected, sizeof expected) == 0);

  tbe_table* table;
  const tbe_floats floats = {sizeof floats, .data = actual, .rows = 2, .dim = 4,
                             .type = TBE_FLOAT8_E4M3FN};
  CHECK(tbe_table_quantize("t", &floats, NULL, &table) == TBE_INVALID_ARGUMENT);
  tbe_engine_free(engine);
}

static void WriteTensor(const char* path, const char* header, const void* data, size_t bytes) {
  const uint64_t header_bytes = strlen(header);
  FILE* file = fopen(path, "wb");
  CHECK(file && fwrite(&header_bytes, 8, 1, file) && fwrite(header, header_bytes, 1, file) &&
        fwrite(data, bytes, 1, file) && fclose(file) == 0);
}

static void TestConversion(void) {
  const Path input = TemporaryPath("capi_floats.safetensors");
  const Path remaps = TemporaryPath("capi_remaps.safetensors");
  const Path output = TemporaryPath("capi_keyed.tbe");
  const int64_t pair[] = {-5, 0};
  WriteTensor(input.text, "{\"keyed\":{\"dtype\":\"F32\",\"shape\":[3,4],\"data_offsets\":[0,48]}}",
              kFloats, sizeof kFloats);
  WriteTensor(remaps.text,
              "{\"keyed\":{\"dtype\":\"I64\",\"shape\":[1,2],\"data_offsets\":[0,16]}}", pair,
              sizeof pair);
  tbe_default_row rows[] = {{"keyed", 1}, {"keyed", 2}};
  tbe_convert_options options = {sizeof options,     .remaps = remaps.text, .features = &kSpecs[1],
                                 .feature_count = 1, .default_rows = rows,  .default_row_count = 1};
  CHECK_OK(tbe_convert_checkpoint(input.text, output.text, &options));

  tbe_model* model;
  const char* name;
  tbe_layout layout = {.struct_size = sizeof layout};
  tbe_feature_spec feature = SPEC(.table = NULL);
  CHECK_OK(tbe_model_load(output.text, NULL, &model));
  CHECK_OK(tbe_model_table(model, 0, &name, &layout));
  CHECK_OK(tbe_model_feature(model, 0, &feature));
  CHECK(layout.has_default_row && layout.default_row == 1 && feature.pooling == TBE_PADDED);
  tbe_model_free(model);

  options.default_row_count = 2;
  CHECK_FAILS(tbe_convert_checkpoint(input.text, output.text, &options), TBE_INVALID_ARGUMENT,
              "two default rows");
  rows[1].table = NULL;
  CHECK_FAILS(tbe_convert_checkpoint(input.text, output.text, &options), TBE_INVALID_ARGUMENT,
              "names no table");
  CHECK(remove(input.text) == 0 && remove(remaps.text) == 0 && remove(output.text) == 0);
}

int main(void) {
  tbe_model* model = MakeModel();
  const char* devices[] = {"cpu", GpuIfAny()};
  for (int i = 0; i < 2; ++i) {
    TestOptions(model, devices[i]);
    TestStoredFeatures(model, devices[i]);
    TestBatchSizes(model, devices[i]);
    TestParts(model, devices[i]);
    TestRequestOnHost(model, devices[i]);
    TestFp8Output(model, devices[i]);
  }
  TestWithTables(model);
  TestDefaultRowInALayout(model);
  TestWrongFeatures(model);
  TestAnArrayOfLongerSpecs(model);
  TestConversion();
  tbe_model_free(model);
  puts("passed");
  return 0;
}
