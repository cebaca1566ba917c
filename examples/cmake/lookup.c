// This program quantizes a table of three rows, and sums one bag, which has only the id 1. Its
// optional argument is the device: cpu, cuda or auto.
#include <stdio.h>
#include <tbe/capi/tbe.h>

int main(int argc, char** argv) {
  const float rows[3][4] = {{0, 1, 2, 15}, {15, 0, 3, 4}, {5, 15, 0, 6}};
  const int32_t ids[] = {1};
  const int32_t offsets[] = {0, 1};
  float sum[4];
  const tbe_floats floats = {sizeof floats, .data = rows, .rows = 3, .dim = 4};
  const tbe_request request = {sizeof request, .indices = {ids, 1, 0}, .offsets = {offsets, 2, 0}};
  const tbe_output out = {sizeof out, .data = sum, .size = 4};

  tbe_table* table = NULL;
  tbe_model* model = NULL;
  tbe_engine* engine = NULL;
  tbe_status status = tbe_table_quantize("items", &floats, NULL, &table);
  if (!status) status = tbe_model_create(&table, 1, &model);
  if (!status) status = tbe_engine_create(model, argc > 1 ? argv[1] : "cpu", NULL, &engine);
  if (!status) status = tbe_engine_pooled(engine, &request, &out, NULL);

  if (status) {
    fprintf(stderr, "error %d: %s\n", status, tbe_last_error());
  } else {
    printf("%g %g %g %g\n", sum[0], sum[1], sum[2], sum[3]);
  }
  tbe_engine_free(engine);
  tbe_model_free(model);
  tbe_table_free(table);
  return status != TBE_OK;
}
