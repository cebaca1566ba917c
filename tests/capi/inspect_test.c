// This tests the C functions that trace an id, list keys, compare models and write for Prometheus.
#include "tests/capi/support.h"

// Returns a model whose table "k" has these keys, and gives its last row for any other.
static tbe_model* KeyedModel(int64_t first, int64_t second, int64_t third) {
  const int64_t keys[] = {first, second, third};
  tbe_table* table = Quantize("k");
  CHECK_OK(tbe_table_set_keys(table, INT64S(keys)));
  CHECK_OK(tbe_table_set_default_row(table, 2));
  tbe_model* model;
  CHECK_OK(tbe_model_create(&table, 1, &model));
  tbe_table_free(table);
  return model;
}

static void TestTraceAndKeys(const tbe_inspector* inspector) {
  tbe_feature_spec feature = {sizeof feature, .table = "k", .has_padding_id = 1, .padding_id = 9};
  tbe_trace* trace;
  CHECK_OK(tbe_inspector_trace(inspector, &feature, -20, &trace));
  CHECK(trace->route == TBE_ROUTE_KEY && trace->row == 1 && trace->table_id == -20);
  CHECK(trace->dim == kDim && Equal(trace->values, kFloats[1], sizeof kFloats[1]));
  CHECK(trace->has_scale && trace->scale == 2 && trace->bias == -8);
  CHECK(trace->packed_bytes == kRowBytes);
  tbe_trace_free(trace);
  CHECK_OK(tbe_inspector_trace(inspector, &feature, 8, &trace));
  CHECK(strcmp(tbe_route_name(trace->route), "default_row") == 0 && trace->row == 2);
  tbe_trace_free(trace);
  CHECK_OK(tbe_inspector_trace(inspector, &feature, 9, &trace));
  CHECK(trace->route == TBE_ROUTE_PADDING && trace->row == -1 && trace->packed_bytes == 0);
  tbe_trace_free(trace);
  CHECK(tbe_route_name(-1) == NULL && tbe_route_name(TBE_ROUTE_BAD_ID + 1) == NULL);
  feature.table = "x";
  CHECK_FAILS(tbe_inspector_trace(inspector, &feature, 0, &trace), TBE_INVALID_ARGUMENT, "\"x\"");
  CHECK(trace == NULL);

  tbe_keys* list;
  CHECK_OK(tbe_inspector_keys(inspector, "k", &list));
  CHECK(list->count == 3 && list->keys[0].key == -20 && list->keys[0].row == 1);
  CHECK(list->keys[2].key == 30 && list->keys[2].row == 2);
  tbe_keys_free(list);
  CHECK_FAILS(tbe_inspector_keys(inspector, NULL, &list), TBE_INVALID_ARGUMENT, "`table` is null");
  tbe_keys_free(list);
}

static void TestDiff(const tbe_inspector* before) {
  tbe_model* model = KeyedModel(-20, 40, 30);
  tbe_inspector* after;
  CHECK_OK(tbe_inspector_of_model(model, &after));
  tbe_model_free(model);
  tbe_diff* diff;
  CHECK_OK(tbe_inspector_diff(before, after, NULL, &diff));
  CHECK(!diff->same && !diff->features_changed && diff->table_count == 1);
  const tbe_table_diff* table = diff->tables[0];
  CHECK(strcmp(table->name, "k") == 0 && table->after->rows == kRows);
  CHECK(table->common == 2 && table->changed == 1 && table->max_change == 21);
  CHECK(table->changed_id_count == 1 && table->changed_ids[0].id == -20);
  CHECK(table->added_id_count == 1 && table->added_ids[0] == 40);
  CHECK(table->removed_id_count == 1 && table->removed_ids[0] == 10);
  tbe_diff_free(diff);

  const char* name = "k";
  const tbe_diff_options options = {sizeof options, &name, 1, .max_ids = TBE_NO_IDS};
  CHECK_OK(tbe_inspector_diff(before, after, &options, &diff));
  CHECK(diff->tables[0]->added == 1 && diff->tables[0]->added_id_count == 0);
  tbe_diff_free(diff);
  name = "x";
  CHECK_FAILS(tbe_inspector_diff(before, after, &options, &diff), TBE_INVALID_ARGUMENT, "\"x\"");
  tbe_inspector_free(after);
}

static void TestPrometheus(const tbe_engine* engine) {
  const tbe_label labels[] = {{"model", "a\"b"}, {"model", "c"}};
  tbe_labeled_engine engines[] = {{sizeof engines[0], engine, labels, 1},
                                  {sizeof engines[0], engine, labels + 1, 1}};
  char* page;
  size_t size;
  CHECK_OK(tbe_prometheus_page(engines, 2, &page, &size));
  CHECK(strlen(page) == size);
  CHECK(strstr(page, "gauge\ntbe_version{model=\"a\\\"b\"} 1\ntbe_version{model=\"c\"} 1\n") !=
        NULL);
  CHECK(strlen(tbe_library_version()) >= 5 && strstr(page, tbe_library_version()) != NULL);
  tbe_prometheus_page_free(page);
  engines[0].label_count = 2;
  CHECK_FAILS(tbe_prometheus_page(engines, 1, &page, &size), TBE_INVALID_ARGUMENT, "two labels");
}

int main(void) {
  tbe_model* model = KeyedModel(10, -20, 30);
  const Path path = TemporaryPath("inspected.tbe");
  CHECK_OK(tbe_model_save(model, path.text));
  tbe_engine* engine;
  CHECK_OK(tbe_engine_create(model, GpuIfAny(), NULL, &engine));
  tbe_inspector* inspectors[2];
  CHECK_OK(tbe_inspector_open(path.text, &inspectors[0]));
  CHECK_OK(tbe_inspector_of_engine(engine, &inspectors[1]));
  TestPrometheus(engine);
  tbe_engine_free(engine);
  tbe_model_free(model);
  for (int i = 0; i < 2; ++i) {
    TestTraceAndKeys(inspectors[i]);
    TestDiff(inspectors[i]);
    CHECK_OK(tbe_inspector_model(inspectors[i], &model));
    CHECK(tbe_model_table_count(model) == 1);
    tbe_model_free(model);
    tbe_inspector_free(inspectors[i]);
  }
  return 0;
}
