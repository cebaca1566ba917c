// print_row MODEL [ADDRESS]: prints row 1 of a model's one table, whose dim is 4. It publishes the
// model first if there is an address, in place of whatever is there.
#include <stdio.h>
#include <tbe/capi/tbe.h>

int main(int argc, char** argv) {
  const int32_t ids[] = {1};
  const int32_t offsets[] = {0, 1};
  float sum[4];
  const tbe_request request = {sizeof request, .indices = {ids, 1, 0}, .offsets = {offsets, 2, 0}};
  const tbe_output out = {sizeof out, .data = sum, .size = 4};
  const tbe_publish_options forced = {sizeof forced, .grace_ms = 1, .force = 1};

  tbe_model* model = NULL;
  tbe_engine* engine = NULL;
  tbe_context* context = NULL;
  tbe_status status = tbe_model_load(argc > 1 ? argv[1] : "", NULL, &model);
  if (!status && argc > 2) status = tbe_model_publish(model, argv[2], &forced);
  if (!status) status = tbe_engine_create(model, "cpu", NULL, &engine);
  if (!status) status = tbe_context_create(engine, NULL, &context);
  if (!status) status = tbe_pooled_from_host(engine, context, &request, &out);

  if (status) {
    fprintf(stderr, "error %d: %s\n", status, tbe_last_error());
  } else {
    printf("%g %g %g %g\n", sum[0], sum[1], sum[2], sum[3]);
  }
  tbe_context_free(context);
  tbe_engine_free(engine);
  tbe_model_free(model);
  return status != TBE_OK;
}
