// Disk tables and tickets, through the C interface.
#include "tests/capi/support.h"

static tbe_engine* ServeFromDisk(const char* device) {
  const Path path = TemporaryPath("ticket.tbe");
  tbe_table* table = Quantize("a");
  tbe_model* model;
  CHECK_OK(tbe_model_create(&table, 1, &model));
  CHECK_OK(tbe_model_save(model, path.text));
  tbe_model_free(model);
  tbe_table_free(table);

  const tbe_load_options load = {sizeof load, .stream = 1};
  CHECK_OK(tbe_model_load(path.text, &load, &model));
  const char* names[] = {"a"};
  const tbe_engine_options options = {sizeof options, .disk_tables = names, .disk_table_count = 1,
                                      .host_cache_bytes = 1 << 16, .disk_deadline_ms = 60000};
  tbe_engine* engine;
  CHECK_OK(tbe_engine_create(model, device, &options, &engine));
  tbe_model_free(model);
  CHECK(remove(path.text) == 0);
  return engine;
}

static void TestATicketOfADiskTable(const char* device) {
  tbe_engine* engine = ServeFromDisk(device);
  tbe_stats* stats;
  tbe_totals totals = {.struct_size = sizeof totals};
  tbe_table_stats of_table = {.struct_size = sizeof of_table};
  CHECK_OK(tbe_engine_stats(engine, &stats));
  CHECK_OK(tbe_stats_totals(stats, &totals));
  CHECK_OK(tbe_stats_table(stats, 0, &of_table));
  CHECK(of_table.residence == TBE_ON_DISK && totals.source_cache_bytes == 1 << 16);
  tbe_stats_free(stats);

  int32_t ids[] = {1, 2};
  const int32_t lengths[] = {2};
  const tbe_request request = {sizeof request, .indices = INT32S(ids), .lengths = INT32S(lengths)};
  const tbe_prefetch_options sequence = {sizeof sequence, .sequence = 1};
  tbe_ticket* ticket;
  CHECK_OK(tbe_engine_prefetch(engine, &request, &sequence, &ticket));
  ids[0] = 0;
  ids[1] = 3;
  float rows[2 * kDim];
  int64_t version = 0;
  const tbe_output out = {sizeof out, .data = rows, .size = 2 * (int64_t)kDim};
  const tbe_finish_options how = {sizeof how, .version = &version};
  CHECK_OK(tbe_ticket_finish(ticket, &out, &how));
  CHECK(version == 1 && Equal(rows, kFloats[1], sizeof kFloats[1]) &&
        Equal(rows + kDim, kFloats[2], sizeof kFloats[2]));

  CHECK_OK(tbe_ticket_restart(ticket, &request));
  CHECK_FAILS(tbe_ticket_wait(ticket, NULL), TBE_OUT_OF_RANGE, "id 3 at position 1");
  CHECK_FAILS(tbe_ticket_finish(ticket, &out, NULL), TBE_OUT_OF_RANGE, "id 3 at position 1");
  CHECK(Equal(rows, kFloats[0], sizeof kFloats[0]));
  CHECK_FAILS(tbe_ticket_finish(NULL, &out, NULL), TBE_INVALID_ARGUMENT, "`ticket` is null");
  tbe_engine_free(engine);
  tbe_ticket_free(ticket);
  tbe_ticket_free(NULL);
}

int main(void) {
  TestATicketOfADiskTable("cpu");
  TestATicketOfADiskTable(GpuIfAny());
  puts("passed");
  return 0;
}
