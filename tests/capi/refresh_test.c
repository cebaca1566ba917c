// Swaps, updates, counts and placement from C, on the CPU and on whichever device "auto" picks.
#include <math.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>

#include "tbe/capi/tbe.h"
#include "tests/capi/support.h"

static const float kZeros[kDim] = {0};
static const int64_t kKeys[kRows] = {INT64_C(1) << 40, 7, 9};

static tbe_model* ModelOf(tbe_table** tables, int count) {
  tbe_model* model;
  CHECK_OK(tbe_model_create(tables, count, &model));
  for (int i = 0; i < count; ++i) tbe_table_free(tables[i]);
  return model;
}

// The floats as "keyed", by kKeys, and as "plain".
static tbe_model* TwoTables(void) {
  tbe_table* tables[] = {Quantize("keyed"), Quantize("plain")};
  CHECK_OK(tbe_table_set_keys(tables[0], INT64S(kKeys)));
  return ModelOf(tables, 2);
}

// "plain" with the floats from row `first` on.
static tbe_model* Plain(int first, const tbe_quantize_options* options) {
  const tbe_floats floats = {sizeof floats, .data = kFloats[first], .rows = kRows - first,
                             .dim = kDim};
  tbe_table* table;
  CHECK_OK(tbe_table_quantize("plain", &floats, options, &table));
  return ModelOf(&table, 1);
}

// Frees the model.
static tbe_engine* Serve(tbe_model* model, const char* device, const tbe_engine_options* options) {
  tbe_engine* engine;
  CHECK_OK(tbe_engine_create(model, device, options, &engine));
  tbe_model_free(model);
  return engine;
}

// Likewise.
static tbe_status Swap(tbe_engine* engine, tbe_model* model, int64_t* version) {
  const tbe_status status = tbe_engine_swap(engine, model, version);
  tbe_model_free(model);
  return status;
}

// Whether a sibling of the engine gives this row for the id, and reports the engine's version.
static int Gives(const tbe_engine* engine, const char* table, int64_t id, const float* row) {
  const tbe_feature feature = {table, TBE_SUM};
  const tbe_context_options limits = {sizeof limits, .max_ids = 1, .max_bags = 1};
  const int32_t lengths[] = {1};
  const tbe_request request = {sizeof request, .indices = {&id, 1, 1}, .lengths = INT32S(lengths)};
  float actual[kDim];
  const tbe_output out = {sizeof out, .data = actual, .size = kDim};
  tbe_engine* sibling;
  tbe_context* context;
  CHECK_OK(tbe_engine_with_features(engine, &feature, 1, &sibling));
  CHECK_OK(tbe_context_create(sibling, &limits, &context));
  const int gives = tbe_pooled_from_host(sibling, context, &request, &out) == TBE_OK &&
                    tbe_context_version(context) == tbe_engine_version(engine) &&
                    Equal(actual, row, sizeof actual);
  tbe_engine_free(sibling);
  tbe_context_free(context);
  return gives;
}

static tbe_table_stats CountsOf(const tbe_engine* engine, int index, tbe_totals* totals) {
  tbe_stats* stats;
  tbe_table_stats table = {.struct_size = sizeof table};
  CHECK_OK(tbe_engine_stats(engine, &stats));
  CHECK_OK(tbe_stats_table(stats, index, &table));
  CHECK(strcmp(table.name, index == 0 ? "keyed" : "plain") == 0);
  if (totals != NULL) CHECK_OK(tbe_stats_totals(stats, totals));
  tbe_stats_free(stats);
  return table;
}

static tbe_row_change Write(const char* table, const int64_t* id, const float* row) {
  return (tbe_row_change){sizeof(tbe_row_change), table, .ids = {id, 1, 1}, .rows = row,
                          .dim = kDim};
}

static void TestSwap(const char* device) {
  tbe_engine* engine = Serve(TwoTables(), device, NULL);
  int64_t version = 0;
  CHECK(tbe_engine_version(engine) == 1 && Gives(engine, "plain", 0, kFloats[0]));
  CHECK_OK(Swap(engine, Plain(1, NULL), &version));
  CHECK(version == 2 && Gives(engine, "plain", 0, kFloats[1]));
  CHECK(Gives(engine, "keyed", 9, kFloats[2]) && !Gives(engine, "plain", 2, kFloats[2]));

  tbe_table* misnamed = Quantize("plane");
  CHECK_FAILS(Swap(engine, ModelOf(&misnamed, 1), &version), TBE_INVALID_ARGUMENT, "\"plain\"");
  CHECK_FAILS(Swap(engine, NULL, NULL), TBE_INVALID_ARGUMENT, "`model`");
  CHECK(version == 2 && Gives(engine, "plain", 0, kFloats[1]));

  tbe_totals totals = {.struct_size = sizeof totals};
  const tbe_table_stats plain = CountsOf(engine, 1, &totals);
  CHECK(totals.version == 2 && totals.swaps == 1 && totals.updates == 0 && totals.table_count == 2);
  CHECK(totals.requests == 5 && totals.ids == 5 && totals.bad_ids == 1 && totals.old_versions == 0);
  CHECK(plain.version == 2 && plain.rows == 2 && plain.ids == 4 && plain.bad_ids == 1);
  const int on_gpu = tbe_engine_gpu(engine) >= 0;
  CHECK(plain.residence == (on_gpu ? TBE_ON_GPU : TBE_ON_HOST));
  CHECK((on_gpu ? plain.gpu_bytes : plain.host_bytes) >= 2 * kRowBytes);
  CHECK(CountsOf(engine, 0, NULL).version == 1);
  tbe_engine_free(engine);
}

static int ServesRun(const tbe_engine* engine, const char* run) {
  tbe_stats* stats;
  tbe_model* model;
  tbe_metadata_entry of_stats, of_model;
  CHECK_OK(tbe_engine_stats(engine, &stats));
  CHECK_OK(tbe_engine_model(engine, &model));
  CHECK_OK(tbe_stats_metadata(stats, 0, &of_stats));
  CHECK_OK(tbe_model_metadata(model, 0, &of_model));
  CHECK(tbe_model_metadata_count(model) == 1);
  CHECK_FAILS(tbe_model_metadata(model, 1, &of_model), TBE_INVALID_ARGUMENT, "no entry 1");
  const int serves = strcmp(of_stats.value, run) == 0 && strcmp(of_model.value, run) == 0;
  tbe_stats_free(stats);
  tbe_model_free(model);
  return serves;
}

// Frees the model.
static tbe_model* OfRun(tbe_model* model, const char* run) {
  const tbe_metadata_entry entries[] = {{"run", run}, {"run", run}};
  tbe_model* result;
  CHECK_FAILS(tbe_model_with_metadata(model, entries, 2, &result), TBE_INVALID_ARGUMENT, "twice");
  CHECK_OK(tbe_model_with_metadata(model, entries, 1, &result));
  tbe_model_free(model);
  return result;
}

static void TestStageCommitAndRollback(const char* device) {
  tbe_engine* engine = Serve(OfRun(TwoTables(), "monday"), device, NULL);
  const tbe_quantize_options half = {sizeof half, .format = TBE_FP16};
  tbe_model* next = OfRun(Plain(1, &half), "tuesday");
  tbe_engine* staged;
  CHECK_OK(tbe_engine_stage(engine, next, NULL, &staged));
  tbe_model_free(next);
  CHECK(Gives(staged, "plain", 0, kFloats[1]) && ServesRun(staged, "tuesday"));
  CHECK(Gives(engine, "plain", 0, kFloats[0]) && ServesRun(engine, "monday"));

  const int64_t ids[] = {1, 2};  // The staged table has no row 2.
  const tbe_row_change changes[] = {Write("plain", &ids[0], kZeros),
                                    Write("plain", &ids[1], kZeros)};
  CHECK_OK(tbe_engine_update(engine, &changes[1], 1, NULL));
  CHECK_FAILS(tbe_staged_commit(staged, NULL, NULL), TBE_ABORTED, "would undo 1 update");
  CHECK_FAILS(tbe_staged_commit(engine, NULL, NULL), TBE_INVALID_ARGUMENT, "tbe_engine_stage");
  const tbe_commit_options commit = {sizeof commit, .keep_previous = 1, .force = 1};
  int64_t version = 0;
  CHECK_OK(tbe_staged_commit(staged, &commit, &version));
  CHECK(version == 3 && Gives(engine, "plain", 0, kFloats[1]) && ServesRun(engine, "tuesday"));
  CHECK_FAILS(tbe_staged_commit(staged, NULL, NULL), TBE_FAILED_PRECONDITION, "committed");
  CHECK_OK(tbe_staged_discard(staged));
  tbe_engine_free(staged);

  tbe_totals totals = {.struct_size = sizeof totals};
  CHECK(CountsOf(engine, 1, &totals).previous_generation == 2 && totals.previous_version == 2);
  CHECK_OK(tbe_engine_update(engine, &changes[0], 1, NULL));
  CHECK_OK(tbe_engine_rollback(engine, NULL, &version));
  CHECK(version == 5 && Gives(engine, "plain", 0, kFloats[0]) && ServesRun(engine, "monday"));
  CHECK(Gives(engine, "plain", 1, kZeros) && Gives(engine, "plain", 2, kZeros));
  CHECK_OK(tbe_engine_drop_previous(engine));
  CHECK_FAILS(tbe_engine_rollback(engine, NULL, NULL), TBE_FAILED_PRECONDITION, "no version");

  tbe_table* table = Quantize("added");
  next = ModelOf(&table, 1);
  const char* names[] = {"added", NULL};
  tbe_swap_options only = {sizeof only, .tables = names, .table_count = 2};
  CHECK_FAILS(tbe_engine_stage(engine, next, &only, &staged), TBE_INVALID_ARGUMENT, "name 1");
  only.table_count = 1;
  CHECK_OK(tbe_engine_swap_with_options(engine, next, &only, NULL));
  tbe_model_free(next);
  int32_t index;
  int64_t column;
  CHECK_OK(tbe_engine_feature(engine, 0, &index, &column));
  CHECK(index == 1 && tbe_engine_feature_count(engine) == 2);
  CHECK(Gives(engine, "added", 2, kFloats[2]));
  tbe_engine_free(engine);
}

static void TestNoHandlePinsAnOldVersion(const char* device) {
  int64_t live_bytes = 0;
  const tbe_quantize_options counted = {sizeof counted,
                                        .allocator = {&live_bytes, Allocate, Deallocate}};
  tbe_model* first = Plain(0, &counted);
  Server server = Start(first, device, NULL, NULL);
  tbe_model_free(first);
  CHECK((live_bytes > 0) == (tbe_engine_gpu(server.engine) < 0));
  CHECK(Gives(server.engine, "plain", 0, kFloats[0]));
  CHECK_OK(Swap(server.engine, Plain(1, NULL), NULL));
  CHECK(live_bytes == 0);
  Stop(&server);
}

static void TestUpdate(const char* device) {
  const tbe_capacity capacity = {"keyed", 4};
  const tbe_engine_options options = {sizeof options, .capacities = &capacity, .capacity_count = 1};
  tbe_engine* engine = Serve(TwoTables(), device, &options);

  const float wide[2][kDim + 1] = {{15, 0, 3, 4, 99}, {5, 15, 0, 6, 99}};
  const uint8_t packed[kRowBytes] = {0, 0x3C, 0, 0, 0x10, 0xF2};  // scale 1, bias 0: kFloats[0]
  const int32_t added[] = {100, 101}, erased[] = {7}, second[] = {1};
  const tbe_row_change batch[] = {
      {sizeof *batch, "keyed", TBE_ERASE, .ids = INT32S(erased)},
      {sizeof *batch, "keyed", .ids = INT32S(added), .rows = wide, .dim = kDim, .row_stride = 5},
      {sizeof *batch, "plain", TBE_WRITE_PACKED, INT32S(second), packed, kDim, .format = TBE_INT4}};
  int64_t version = 0;
  CHECK_OK(tbe_engine_update(engine, batch, 3, &version));
  CHECK(version == 2 && Gives(engine, "keyed", 7, kZeros) && Gives(engine, "keyed", 101, wide[1]));
  CHECK(Gives(engine, "keyed", kKeys[0], kFloats[0]) && Gives(engine, "plain", 1, kFloats[0]));
  const tbe_table_stats keyed = CountsOf(engine, 0, NULL);
  CHECK(keyed.keys == 4 && keyed.capacity == 4 && keyed.version == 2);

  const int64_t zero = 0, far = 77;
  tbe_row_change bad[] = {Write("plain", &zero, wide[0]), Write("keyed", &far, wide[0])};
  CHECK_FAILS(tbe_engine_update(engine, bad, 2, NULL), TBE_RESOURCE_EXHAUSTED, "capacity of 4");
  bad[1].table = "plain";
  CHECK_FAILS(tbe_engine_update(engine, bad, 2, NULL), TBE_OUT_OF_RANGE, "id 77");
  bad[1].kind = 3;
  CHECK_FAILS(tbe_engine_update(engine, bad, 2, NULL), TBE_INVALID_ARGUMENT, "change 1: unknown");
  bad[1].table = NULL;
  CHECK_FAILS(tbe_engine_update(engine, bad, 2, NULL), TBE_INVALID_ARGUMENT, "no table");
  bad[1].struct_size -= 8;
  CHECK_FAILS(tbe_engine_update(engine, bad, 2, NULL), TBE_INVALID_ARGUMENT, "struct_size");
  CHECK_FAILS(tbe_engine_update(engine, NULL, 1, NULL), TBE_INVALID_ARGUMENT, "`changes`");
  CHECK_FAILS(tbe_engine_update(engine, bad, -1, NULL), TBE_INVALID_ARGUMENT, "`changes`");
  CHECK(tbe_engine_version(engine) == 2 && Gives(engine, "plain", 0, kFloats[0]));
  tbe_engine_free(engine);
}

static void TestSwapKeepsWhichTablesAreKeyed(const char* device) {
  tbe_engine* engine = Serve(TwoTables(), device, NULL);
  tbe_table* unkeyed = Quantize("keyed");
  CHECK_FAILS(Swap(engine, ModelOf(&unkeyed, 1), NULL), TBE_INVALID_ARGUMENT, "keyed");
  tbe_table* keyed = Quantize("plain");
  CHECK_OK(tbe_table_set_keys(keyed, INT64S(kKeys)));
  CHECK_FAILS(Swap(engine, ModelOf(&keyed, 1), NULL), TBE_INVALID_ARGUMENT, "keyed");
  tbe_engine_free(engine);
}

typedef struct {
  tbe_engine* engine;
  const char* path;
  tbe_model* loaded;
} Loading;

// An update arrives while the file is being opened.
static tbe_status UpdateAndLoad(void* user, const tbe_model** model) {
  Loading* loading = user;
  const int64_t zero = 0;
  const tbe_row_change change = Write("plain", &zero, kFloats[2]);
  CHECK_OK(tbe_engine_update(loading->engine, &change, 1, NULL));
  const tbe_status status = tbe_model_load(loading->path, NULL, &loading->loaded);
  *model = loading->loaded;
  return status;
}

static void TestSwapFrom(const char* device) {
  const Path path = TemporaryPath("capi_next.tbe");
  Loading loading = {Serve(TwoTables(), device, NULL), path.text, NULL};
  tbe_engine* engine = loading.engine;
  int64_t version = 0;
  CHECK_FAILS(tbe_engine_swap_from(engine, UpdateAndLoad, &loading, NULL), TBE_NOT_FOUND, "next");
  CHECK_FAILS(tbe_engine_swap_from(engine, NULL, NULL, NULL), TBE_INVALID_ARGUMENT, "`open`");
  tbe_model* next = Plain(1, NULL);
  CHECK_OK(tbe_model_save(next, path.text));
  tbe_model_free(next);
  CHECK_OK(tbe_engine_swap_from(engine, UpdateAndLoad, &loading, &version));
  tbe_model_free(loading.loaded);
  CHECK(version == 4 && Gives(engine, "plain", 0, kFloats[2]));
  CHECK(CountsOf(engine, 1, NULL).rows == 2);

  tbe_table* unknown = Quantize("unknown");
  CHECK_FAILS(Swap(engine, ModelOf(&unknown, 1), NULL), TBE_INVALID_ARGUMENT, "no table");
  tbe_engine_free(engine);
  CHECK(remove(path.text) == 0);
}

// The CPU serves a model's rows in place, so an update changes them. A GPU has a copy.
static void TestSwapBackToAnUpdatedModel(const char* device) {
  tbe_model* model = TwoTables();
  tbe_engine* engine;
  CHECK_OK(tbe_engine_create(model, device, NULL, &engine));
  const int64_t zero = 0;
  const tbe_row_change change = Write("plain", &zero, kFloats[2]);
  CHECK_OK(tbe_engine_update(engine, &change, 1, NULL));
  if (tbe_engine_gpu(engine) < 0) {
    CHECK_FAILS(Swap(engine, model, NULL), TBE_FAILED_PRECONDITION, "load the model again");
    CHECK(tbe_engine_version(engine) == 2);
  } else {
    CHECK_OK(Swap(engine, model, NULL));
    CHECK(Gives(engine, "plain", 0, kFloats[0]));
  }
  tbe_engine_free(engine);
}

static void TestBadLengthsLeaveNoEarlierResult(const char* device) {
  tbe_engine* engine = Serve(Plain(0, NULL), device, NULL);
  const tbe_context_options limits = {sizeof limits, .max_ids = 1, .max_bags = 1};
  const int32_t ids[] = {0};
  int32_t lengths[] = {1};
  const tbe_request request = {sizeof request, .indices = INT32S(ids), .lengths = INT32S(lengths)};
  float sums[kDim];
  const tbe_output out = {sizeof out, .data = sums, .size = kDim};
  tbe_context* context;
  CHECK_OK(tbe_context_create(engine, &limits, &context));
  CHECK_OK(tbe_pooled_from_host(engine, context, &request, &out));
  lengths[0] = 2;
  CHECK_FAILS(tbe_pooled_from_host(engine, context, &request, &out), TBE_INVALID_ARGUMENT,
              "lengths");
  for (int i = 0; i < kDim; ++i) CHECK(isnan(sums[i]));
  tbe_context_free(context);
  tbe_engine_free(engine);
}

static int32_t Always(void* user) { return user != NULL; }
static tbe_status SwapTo(void* user) {
  const Loading* loading = user;
  return tbe_engine_swap(loading->engine, loading->loaded, NULL);
}

static void TestCancellation(const char* device) {
  Loading loading = {Serve(TwoTables(), device, NULL), NULL, Plain(1, NULL)};
  CHECK_FAILS(tbe_with_cancellation(Always, SwapTo, &loading), TBE_CANCELLED, "cancelled");
  CHECK_FAILS(tbe_with_cancellation(NULL, SwapTo, &loading), TBE_INVALID_ARGUMENT, "is_cancelled");
  CHECK(tbe_engine_version(loading.engine) == 1 && Gives(loading.engine, "plain", 0, kFloats[0]));
  CHECK_OK(SwapTo(&loading));
  tbe_model_free(loading.loaded);
  tbe_engine_free(loading.engine);
}

static void TestOrderInDoubt(const char* device) {
  tbe_table* tables[] = {Quantize("user"), Quantize("item")};
  tbe_engine* engine = Serve(ModelOf(tables, 2), device, NULL);
  tbe_model* model;
  CHECK_OK(tbe_engine_stream_model(engine, &model));
  CHECK_FAILS(tbe_model_check_default_order(model), TBE_INVALID_ARGUMENT, "\"user\", \"item\"");
  CHECK(Gives(engine, "user", 0, kFloats[0]));
  tbe_model_free(model);
  tbe_engine_free(engine);
  model = TwoTables();
  CHECK_OK(tbe_model_check_default_order(model));
  tbe_model_free(model);
}

static void WriteNotes(const char* path) {
  FILE* file = fopen(path, "w");
  CHECK(file != NULL && fputs("These notes are no model.", file) >= 0 && fclose(file) == 0);
}

static void TestForce(void) {
  const Path path = TemporaryPath("capi_notes.txt");
  const tbe_save_options force = {sizeof force, .force = 1};
  tbe_model* model = TwoTables();
  WriteNotes(path.text);
  CHECK_FAILS(tbe_model_save(model, path.text), TBE_FAILED_PRECONDITION, "force");
  CHECK_OK(tbe_model_save_with_options(model, path.text, &force));
  tbe_engine* engine = Serve(model, "cpu", NULL);
  WriteNotes(path.text);
  CHECK_FAILS(tbe_engine_save(engine, path.text, NULL), TBE_FAILED_PRECONDITION, "force");
  CHECK_OK(tbe_engine_save_with_options(engine, path.text, &force, NULL));
  CHECK_OK(tbe_engine_save(engine, path.text, NULL));
  tbe_engine_free(engine);
  CHECK(remove(path.text) == 0);
}

static void TestStructsOfOtherVersions(void) {
  tbe_engine* engine = Serve(TwoTables(), "cpu", NULL);
  const int64_t ids[] = {0, 1};
  struct {
    tbe_row_change known;
    int64_t added;
  } newer[] = {{Write("plain", &ids[0], kFloats[2]), 0}, {Write("plain", &ids[1], kFloats[2]), 0}};
  newer[0].known.struct_size = newer[1].known.struct_size = sizeof *newer;
  CHECK_OK(tbe_engine_update(engine, &newer->known, 2, NULL));
  CHECK(Gives(engine, "plain", 1, kFloats[2]));
  newer[1].added = 1;
  CHECK_FAILS(tbe_engine_update(engine, &newer->known, 2, NULL), TBE_UNIMPLEMENTED, "field");

  enum { kOlder = offsetof(tbe_row_change, row_stride) };
  tbe_row_change older[2];
  for (int i = 0; i < 2; ++i) {
    tbe_row_change change = Write("plain", &ids[i], kFloats[0]);
    change.struct_size = kOlder;
    memcpy((char*)older + i * kOlder, &change, kOlder);
  }
  CHECK_OK(tbe_engine_update(engine, older, 2, NULL));
  CHECK(Gives(engine, "plain", 1, kFloats[0]));

  tbe_totals totals = {0};
  END_BEFORE(totals, old_versions);
  CountsOf(engine, 0, &totals);
  CHECK(totals.updates == 2 && totals.old_versions == INT64_C(0x7F7F7F7F7F7F7F7F));
  tbe_engine_free(engine);
}

static void TestSaveAndStream(const char* device) {
  const Path path = TemporaryPath("capi_refreshed.tbe");
  tbe_engine* engine = Serve(TwoTables(), device, NULL);
  const int64_t zero = 0;
  const tbe_row_change batch[] = {Write("plain", &zero, kFloats[2]),
                                  Write("keyed", &kKeys[1], kFloats[2])};
  int64_t version = 0;
  CHECK_OK(tbe_engine_update(engine, batch, 2, NULL));
  CHECK_OK(tbe_engine_save(engine, path.text, &version));
  CHECK(version == 2);
  tbe_engine_free(engine);

  tbe_load_options options = {sizeof options, .stream = 1};
  tbe_model* streamed;
  tbe_table* plain;
  const char* name;
  tbe_layout layout = {.struct_size = sizeof layout};
  CHECK_OK(tbe_model_load(path.text, &options, &streamed));
  CHECK_OK(tbe_model_table(streamed, 1, &name, &layout));
  CHECK(layout.data == NULL && layout.rows == kRows);
  CHECK_OK(tbe_model_share_table(streamed, 1, &plain));
  engine = Serve(TwoTables(), device, NULL);
  CHECK_OK(Swap(engine, ModelOf(&plain, 1), NULL));
  CHECK(Gives(engine, "plain", 0, kFloats[2]) && Gives(engine, "keyed", 7, kFloats[1]));
  CHECK_OK(Swap(engine, streamed, NULL));
  CHECK(Gives(engine, "keyed", 7, kFloats[2]));
  tbe_engine_free(engine);

  options.map = 1;
  CHECK_FAILS(tbe_model_load(path.text, &options, &streamed), TBE_INVALID_ARGUMENT, "not both");
  options = (tbe_load_options){sizeof options, .remote_deadline_ms = -1};
  CHECK_FAILS(tbe_model_load(path.text, &options, &streamed), TBE_INVALID_ARGUMENT, "negative");
  CHECK(remove(path.text) == 0);
}

static void TestCopiesAreIndependent(const char* device) {
  tbe_engine* engine = Serve(TwoTables(), device, NULL);
  tbe_model* model;
  CHECK_OK(tbe_engine_stream_model(engine, &model));
  tbe_engine* copy = Serve(model, "cpu", NULL);
  CHECK_OK(tbe_engine_stream_model(engine, &model));
  const tbe_row_change change = Write("keyed", &kKeys[1], kFloats[2]);
  CHECK_OK(tbe_engine_update(engine, &change, 1, NULL));
  CHECK_FAILS(Swap(copy, model, NULL), TBE_ABORTED, "changed");
  CHECK(Gives(engine, "keyed", 7, kFloats[2]) && Gives(copy, "keyed", 7, kFloats[1]));
  tbe_engine_free(copy);

  CHECK_OK(tbe_engine_model(engine, &model));
  tbe_engine* sharer = Serve(model, device, NULL);
  CHECK(Gives(sharer, "keyed", 7, kFloats[2]));
  CHECK_FAILS(tbe_engine_update(engine, &change, 1, NULL), TBE_FAILED_PRECONDITION, "another");
  tbe_engine_free(sharer);
  CHECK_OK(tbe_engine_update(engine, &change, 1, NULL));
  tbe_engine_free(engine);
}

static void TestReplayBrackets(const char* device) {
  tbe_model* model = TwoTables();
  Server server = Start(model, device, NULL, NULL);
  tbe_model_free(model);
  CHECK_OK(Swap(server.engine, Plain(1, NULL), NULL));
  CHECK_OK(tbe_begin_replay(server.context, NULL));
  CHECK(tbe_context_version(server.context) == 2);
  CHECK_FAILS(tbe_begin_replay(server.context, NULL), TBE_FAILED_PRECONDITION, "EndReplay");
  CHECK_OK(tbe_end_replay(server.context, NULL));
  CHECK_FAILS(tbe_end_replay(server.context, NULL), TBE_FAILED_PRECONDITION, "BeginReplay");
  Stop(&server);
}

static void TestPlacement(const char* device) {
  const char* const names[] = {"plain"};
  tbe_engine_options options = {sizeof options, .host_tables = names, .host_table_count = 1,
                                .gpu_cache_bytes = 1 << 20};
  tbe_engine* engine = Serve(TwoTables(), device, &options);
  const int on_gpu = tbe_engine_gpu(engine) >= 0;
  for (int i = 0; i < 8; ++i) CHECK(Gives(engine, "plain", 1, kFloats[1]));
  tbe_totals totals = {.struct_size = sizeof totals};
  const tbe_table_stats plain = CountsOf(engine, 1, &totals);
  CHECK(plain.residence == TBE_ON_HOST && plain.gpu_bytes == 0);
  CHECK(CountsOf(engine, 0, NULL).residence == (on_gpu ? TBE_ON_GPU : TBE_ON_HOST));
  CHECK(plain.cache_hits + plain.fetched_rows == (on_gpu ? 8 : 0));
  CHECK((totals.gpu_cache_bytes > 0) == on_gpu);
  tbe_engine_free(engine);

  options = (tbe_engine_options){sizeof options, .has_gpu_budget = 1};
  engine = Serve(TwoTables(), device, &options);
  CHECK(CountsOf(engine, 0, NULL).residence == TBE_ON_HOST);
  CHECK(Gives(engine, "keyed", 9, kFloats[2]));
  tbe_engine_free(engine);
}

static void TestClonesAndPauses(const char* device) {
  tbe_engine* engine = Serve(TwoTables(), device, NULL);
  tbe_engine* copy;
  tbe_pause* pause;
  CHECK_OK(tbe_engine_pause_updates(engine, &pause));
  CHECK_OK(tbe_engine_clone(engine, "cpu", NULL, &copy));
  tbe_pause_free(pause);
  const tbe_row_change change = Write("keyed", &kKeys[1], kFloats[2]);
  CHECK_OK(tbe_engine_update(engine, &change, 1, NULL));
  CHECK(Gives(engine, "keyed", 7, kFloats[2]) && Gives(copy, "keyed", 7, kFloats[1]));
  CHECK_FAILS(tbe_engine_publish(engine, "redis://127.0.0.1:1/m", NULL), TBE_UNIMPLEMENTED,
              "libtbe_valkey");
  CHECK_OK(tbe_engine_update(engine, &change, 1, NULL));
  tbe_engine_free(copy);
  CHECK_FAILS(tbe_engine_clone(NULL, "cpu", NULL, &copy), TBE_INVALID_ARGUMENT, "null");
  tbe_engine_free(engine);
}

static void KeepLine(void* kept, const char* line) { snprintf(kept, 200, "%s", line); }

static void TestLookupsWithoutAContext(const char* device) {
  tbe_table* table = Quantize("a");
  tbe_model* model;
  CHECK_OK(tbe_model_create(&table, 1, &model));
  tbe_table_free(table);
  char line[200] = "";
  const tbe_engine_options options = {sizeof options, .log_user = line, .log_device = KeepLine};
  Server server = Start(model, device, &options, NULL);
  tbe_model_free(model);
  CHECK((strstr(line, "auto picked") != NULL) == (strcmp(device, "auto") == 0));

  const int32_t ids[] = {1, 3};
  const int32_t lengths[] = {2};
  tbe_request request = {sizeof request, .indices = INT32S(ids), .lengths = INT32S(lengths)};
  tbe_shape shape;
  CHECK_OK(tbe_pooled_shape(server.engine, &request, &shape));
  CHECK(shape.rows == 1 && shape.columns == kDim);
  CHECK_OK(tbe_sequence_shape(server.engine, &request, &shape));
  CHECK(shape.rows == 2 && shape.columns == kDim);
  CHECK_OK(tbe_sequence_shapes_by_feature(server.engine, &request, &shape));
  CHECK(shape.rows == 2 && shape.columns == kDim);

  float rows[2 * kDim];
  const tbe_output on_host = {sizeof on_host, .data = rows, .size = 2 * kDim};
  CHECK_FAILS(tbe_engine_sequence(server.engine, &request, &on_host, NULL), TBE_OUT_OF_RANGE,
              "id 3");
  CHECK(Equal(rows, kFloats[1], sizeof kFloats[1]));

  int64_t version = 0;
  const tbe_lookup_options queued = {sizeof queued, .skip_bad_ids = 1, .version = &version,
                                     .on_gpu = 1, .no_wait = 1};
  request.indices = Send(&server, request.indices);
  request.lengths = Send(&server, request.lengths);
  const tbe_output out = NewOutput(&server);
  CHECK_OK(tbe_engine_pooled(server.engine, &request, &out, &queued));
  CHECK_OK(tbe_engine_wait(server.engine));
  CHECK(Holds(&server, &out, kFloats[1], sizeof kFloats[1]));
  CHECK(version == 1 && tbe_engine_bad_id_count(server.engine) == 2);

  tbe_replay* replay;
  CHECK_OK(tbe_replay_begin(&server.context, 1, NULL, &replay));
  CHECK(tbe_replay_version(replay) == 1);
  CHECK_FAILS(tbe_pooled(server.context, &request, &out, NULL), TBE_FAILED_PRECONDITION, "Replay");
  CHECK_OK(tbe_replay_end(replay));
  tbe_replay_free(replay);
  CHECK_OK(tbe_engine_begin_replay(server.engine, 0, NULL, &replay));
  CHECK(tbe_replay_version(replay) == 1);
  tbe_replay_free(replay);
  Stop(&server);
}

static void TestNamesOfFormats(void) {
  CHECK(strcmp(tbe_format_name(TBE_INT4), "int4") == 0 && tbe_format_name(TBE_FP32 + 1) == NULL);
  CHECK(tbe_format_named("Float16") == TBE_FP16 && tbe_format_named("int5") == 0);
  CHECK(tbe_gpu_stride(TBE_INT4, 30) == 20 && tbe_gpu_stride(TBE_FP32, 1) == 4 &&
        tbe_gpu_stride(0, 8) == 0);
}

static void TestWrongOptions(void) {
  const char* const no_name[] = {NULL};
  const tbe_capacity twice[] = {{"keyed", 4}, {"keyed", 5}};
  const struct {
    tbe_engine_options options;
    const char* words;
  } cases[] = {
      {{sizeof cases->options, .capacity_count = 1}, "`capacities` is null"},
      {{sizeof cases->options, .capacities = twice, .capacity_count = 2}, "two capacities"},
      {{sizeof cases->options, .host_table_count = -1}, "`host_tables`"},
      {{sizeof cases->options, .host_tables = no_name, .host_table_count = 1},
       "name 0 of `host_tables`"},
      {{sizeof cases->options, .host_budget_bytes = 1}, "`has_host_budget`"},
      {{sizeof cases->options, .host_cache_bytes = -2}, "is negative"},
      {{sizeof cases->options, .gpu_budget_bytes = 1}, "`has_gpu_budget`"},
  };
  tbe_model* model = TwoTables();
  for (size_t i = 0; i < sizeof cases / sizeof *cases; ++i) {
    tbe_engine* engine;
    CHECK_FAILS(tbe_engine_create(model, "cpu", &cases[i].options, &engine), TBE_INVALID_ARGUMENT,
                cases[i].words);
  }
  tbe_model_free(model);
}

int main(void) {
  const char* devices[] = {"cpu", GpuIfAny()};
  for (int i = 0; i < 2; ++i) {
    TestSwap(devices[i]);
    TestStageCommitAndRollback(devices[i]);
    TestNoHandlePinsAnOldVersion(devices[i]);
    TestUpdate(devices[i]);
    TestSwapKeepsWhichTablesAreKeyed(devices[i]);
    TestSwapFrom(devices[i]);
    TestSwapBackToAnUpdatedModel(devices[i]);
    TestBadLengthsLeaveNoEarlierResult(devices[i]);
    TestCancellation(devices[i]);
    TestOrderInDoubt(devices[i]);
    TestSaveAndStream(devices[i]);
    TestCopiesAreIndependent(devices[i]);
    TestReplayBrackets(devices[i]);
    TestPlacement(devices[i]);
    TestClonesAndPauses(devices[i]);
    TestLookupsWithoutAContext(devices[i]);
  }
  TestNamesOfFormats();
  TestStructsOfOtherVersions();
  TestForce();
  TestWrongOptions();
  puts("passed");
  return 0;
}
