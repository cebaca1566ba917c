// The C interface of libtbe.so. It mirrors the C++ one, whose headers state the contracts in full:
// tbe/engine.h for lookups and bad input, tbe/request.h for buffers, tbe/model.h for models.
//
//   tbe_model_load(path, NULL, &model);
//   tbe_engine_create(model, "auto", NULL, &engine);  // shared by all threads
//   tbe_context_create(engine, NULL, &context);       // one for each thread or stream
//   if (tbe_pooled(context, &request, &out, stream) || tbe_wait(context)) puts(tbe_last_error());
//
// - A function that can fail returns a tbe_status. None aborts or lets an exception out. A null
//   pointer is refused, except for options, where it means the defaults. A failed creation sets
//   its handle to NULL.
// - Handles may be freed in any order, as each keeps alive what it needs. Freeing NULL is fine.
//   Free a model once an engine has it, or its memory outlives an upload or a swap.
// - Structs and strings are read during the call only. The buffers that a lookup names, and the
//   rows of a borrowed table, remain the caller's.
// - Callbacks may be called from any thread, until all that was made with them has been freed.
// - A struct that may grow starts with its own size, and a field of zero means the default:
//   `tbe_request request = {sizeof request};`. A newer library takes the fields that a shorter
//   struct lacks as zero. An older one refuses fields that it does not know unless they are zero.
//   The elements of an array of such structs all have one size.
#ifndef TBE_CAPI_TBE_H_
#define TBE_CAPI_TBE_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tbe_table tbe_table;
typedef struct tbe_model tbe_model;      // any number of threads may use it at once
typedef struct tbe_engine tbe_engine;    // likewise
typedef struct tbe_context tbe_context;  // one thread at a time
typedef struct tbe_buffer tbe_buffer;
typedef struct tbe_stats tbe_stats;
typedef struct tbe_thread_pool tbe_thread_pool;
typedef struct CUstream_st* tbe_stream;  // a cudaStream_t; the CPU ignores it

// ---- Errors ----

// Any of the canonical codes of Abseil and gRPC. These are the usual ones.
typedef int32_t tbe_status;
enum {
  TBE_OK = 0,
  TBE_CANCELLED = 1,
  TBE_INVALID_ARGUMENT = 3,
  TBE_DEADLINE_EXCEEDED = 4,
  TBE_NOT_FOUND = 5,  // no such file, nothing at an address, or no table for a feature
  TBE_PERMISSION_DENIED = 7,
  TBE_RESOURCE_EXHAUSTED = 8,
  TBE_FAILED_PRECONDITION = 9,
  TBE_ABORTED = 10,
  TBE_OUT_OF_RANGE = 11,  // a bad id
  TBE_UNIMPLEMENTED = 12,
  TBE_INTERNAL = 13,
  TBE_UNAVAILABLE = 14,  // no usable GPU, or no server at an address
  TBE_DATA_LOSS = 15,
};

// The message of this thread's latest failure, valid until its next one.
const char* tbe_last_error(void);

// ---- Cancelling ----

// Runs `calls(user)` on this thread, and returns its status. The long calls that it makes (loading,
// quantizing, converting, creating an engine, swapping, saving and publishing) stop with
// TBE_CANCELLED once `is_cancelled(user)` is not 0, and leave files and engines as they were.
// `is_cancelled` is called often and from several threads at once, so it must be quick and
// thread-safe. Neither function is called after this one has returned.
tbe_status tbe_with_cancellation(int32_t (*is_cancelled)(void* user),
                                 tbe_status (*calls)(void* user), void* user);

// ---- Plain data ----

typedef int32_t tbe_format;  // see tbe/quant/format.h
enum { TBE_INT2 = 1, TBE_INT4, TBE_INT8, TBE_INT8_F32, TBE_FP8, TBE_FP16, TBE_BF16, TBE_FP32 };

typedef int32_t tbe_float_type;
enum { TBE_FLOAT32, TBE_FLOAT16, TBE_BFLOAT16 };

// The size of a row without padding, or 0 if there is no such format or dim.
int32_t tbe_row_bytes(tbe_format format, int32_t dim);

// Unsigned 64-bit ids pass as int64, so 2^64 - 1 is -1, the id of a pruned row.
typedef struct {
  const void* data;
  int64_t size;      // in values
  int32_t is_int64;  // int32 otherwise
} tbe_indices;

// Returns memory aligned to 256 bytes, or NULL if there is none.
typedef struct {
  void* user;
  void* (*allocate)(void* user, int64_t bytes);
  void (*deallocate)(void* user, void* data, int64_t bytes);
} tbe_allocator;

// `run` calls `work(job, 0)`, and `work(job, 1)` to `work(job, workers - 1)` at most once each, on
// any threads, and returns when those calls have. See tbe/executor.h.
typedef struct {
  void* user;
  int32_t concurrency;
  void (*run)(void* user, int32_t workers, void (*work)(void* job, int32_t worker), void* job);
} tbe_executor;

// Threads for several engines to share, in place of a pool for each. The calling thread counts as
// one; 0 means one for each usable core. Free the pool after all that was made with its executor.
tbe_status tbe_thread_pool_create(int32_t threads, tbe_thread_pool** pool);
tbe_executor tbe_thread_pool_executor(const tbe_thread_pool* pool);
void tbe_thread_pool_free(tbe_thread_pool* pool);

// ---- Tables ----

enum { TBE_REMAP_NONE, TBE_REMAP_ARRAY, TBE_REMAP_HASH };

typedef struct {
  size_t struct_size;
  const void* data;
  int64_t rows;
  int32_t dim;
  int32_t stride;  // bytes from a row to the next; 0: no padding
  tbe_format format;
  int32_t on_gpu;  // whether the pointers are to the memory of GPU `gpu`, or else the host's
  int32_t gpu;
  int32_t remap_kind;  // a remap as tbe/layout.h lays it out
  int64_t remap_size;
  const void* remap_data;
} tbe_layout;

// Serves the caller's rows in place. They must outlive every model, engine and context made from
// the table, and not change during a lookup. tbe_model_create checks the layout, and also the rows
// if they are in host memory, so fill them before that call.
tbe_status tbe_table_borrow(const char* name, const tbe_layout* layout, tbe_table** table);

typedef struct {
  size_t struct_size;
  const void* data;
  int64_t rows;
  int32_t dim;
  tbe_float_type type;
  int64_t row_stride;  // elements from a row to the next; 0: `dim`
  int32_t on_gpu;      // whether `data` is in the memory of GPU `gpu`, or else the host's
  int32_t gpu;
  tbe_stream stream;  // GPU: the quantizer follows what is queued there
} tbe_floats;

enum { TBE_MIN_MAX, TBE_SEARCH };

// What quantizing has cost: the norm of the difference over that of the input.
typedef struct {
  double relative;
  int64_t worst_row;  // -1 if all are exact
  double worst_row_relative;
} tbe_quantization_error;

typedef struct {
  size_t struct_size;
  tbe_format format;  // 0: TBE_INT4
  int32_t method;
  int32_t stride;                 // 0: no padding
  int32_t threads;                // CPU: 0: one for each usable core
  tbe_allocator allocator;        // for the device of the floats; zeros: the library's own
  tbe_quantization_error* error;  // set on success, unless NULL
} tbe_quantize_options;

// Blocks. The table owns its rows, which are on the device of the floats. A table that the format
// would mostly lose is refused. A GPU makes the CPU's bytes, but refuses TBE_SEARCH and `error`.
tbe_status tbe_table_quantize(const char* name, const tbe_floats* floats,
                              const tbe_quantize_options* options, tbe_table** table);

// These copy their input, and are for tables in host memory; see tbe/remap.h. `rows[id]` is the row
// of `id`, or -1. `pairs` holds an id, its row, an id, its row and so on. `keys[i]` is the id of
// row i. The last two make a keyed table, in which updates insert and erase ids.
tbe_status tbe_table_set_array_remap(tbe_table* table, tbe_indices rows);
tbe_status tbe_table_set_hash_remap(tbe_table* table, tbe_indices pairs);
tbe_status tbe_table_set_keys(tbe_table* table, tbe_indices keys);

void tbe_table_free(tbe_table* table);

// ---- Models ----

// Shares the rows of the tables, which may be freed at once. The model remembers the order of
// `tables`: see tbe_model_check_default_order. Borrowed rows in host memory are refused if they are
// evidently in another layout than their format's (tbe/file/check_packed.h).
tbe_status tbe_model_create(tbe_table* const* tables, int32_t count, tbe_model** model);

typedef struct {
  size_t struct_size;
  int32_t skip_verify;  // leave the rows' checksums unchecked
  int32_t map;          // map the file read-only, so that processes share one copy
  int32_t threads;      // 0: one for each usable core
  tbe_allocator allocator;

  // Leave the rows in the file. An engine that is given the model reads and verifies them piece by
  // piece, so a GPU needs no copy of them on the host. Remaps are read whole. Not with `map`.
  int64_t stream;

  // For an address: how long a lookup may wait for its rows, and the memory for hot ones.
  int64_t remote_deadline_ms;  // 0: 3 seconds
  int64_t remote_cache_bytes;  // 0: 256 MiB; TBE_NO_CACHE: none
} tbe_load_options;

enum { TBE_NO_CACHE = -1 };

// `path` is that of a file, or with libtbe_valkey an address: redis://HOST:PORT/NAME.
tbe_status tbe_model_load(const char* path, const tbe_load_options* options, tbe_model** model);

typedef struct {
  size_t struct_size;
  int64_t force;  // not 0: replace the file even if it is no model
} tbe_save_options;

// These replace the file atomically. Without `force`, a file that is neither a model nor empty is
// left alone, with TBE_FAILED_PRECONDITION. The tables must not be on a GPU; tbe_engine_save takes
// those too.
tbe_status tbe_model_save(const tbe_model* model, const char* path);
tbe_status tbe_model_save_with_options(const tbe_model* model, const char* path,
                                       const tbe_save_options* options);

// tbe/valkey/publish.h describes these.
typedef struct {
  size_t struct_size;
  int64_t grace_ms;     // 0: 2 seconds
  int64_t deadline_ms;  // 0: 5 seconds
  void* user;
  void (*progress)(void* user, int64_t done_bytes, int64_t total_bytes);  // may be NULL
  int64_t force;  // not 0: even a model that running engines cannot follow

  // Called on this thread once the address serves the new version, before the wait for the grace.
  // The model is not read after that. It may be NULL.
  void (*switched)(void* user);
} tbe_publish_options;

// Uploads the model, and switches the address to it atomically. It needs libtbe_valkey.so. If it is
// cancelled after the switch, it returns TBE_OK at once, and the next publish deletes the old
// version.
tbe_status tbe_model_publish(const tbe_model* model, const char* address,
                             const tbe_publish_options* options);

// The same model on a GPU, for engines with different features to share. `allocator` may be NULL.
tbe_status tbe_model_upload(const tbe_model* model, int32_t gpu, const tbe_allocator* allocator,
                            tbe_model** uploaded);

// 0 for NULL, as the other counts below are.
int32_t tbe_model_table_count(const tbe_model* model);

// The index of the table, or -1 if there is none of that name.
int32_t tbe_model_find(const tbe_model* model, const char* name);

// Tables are in byte order of their names. The caller sets `layout->struct_size`. What `name` and
// `layout` then point to lives as long as the model. Streamed and remote rows have a NULL `data`.
tbe_status tbe_model_table(const tbe_model* model, int32_t index, const char** name,
                           tbe_layout* layout);

// An engine without features has one for each table, in byte order of the names. If the tables were
// given in another order, or have another order by number ("cat_2" before "cat_10"), the lookups of
// such an engine are refused. This returns their error, whose message lists the features to pass,
// or else TBE_OK.
tbe_status tbe_model_check_default_order(const tbe_model* model);

// A table that shares the rows of the model's, and keeps no others alive. A model of such tables
// swaps in a part of a file.
tbe_status tbe_model_share_table(const tbe_model* model, int32_t index, tbe_table** table);

void tbe_model_free(tbe_model* model);

// ---- Checkpoints ----

enum { TBE_FROM_FLOATS, TBE_FROM_PYTORCH, TBE_FROM_TORCHREC };

// Where one table differs from the rest. Zero: as the rest.
typedef struct {
  const char* table;
  tbe_format format;
  int32_t dim;
} tbe_table_setting;

typedef struct {
  size_t struct_size;
  int32_t from;       // floats are quantized, and packed rows imported
  tbe_format format;  // 0: TBE_INT4 for floats. Packed rows need one
  int32_t dim;        // packed rows only, where padding leaves it open
  int32_t method;     // floats only
  int32_t threads;    // 0: one for each usable core
  int32_t setting_count;
  const tbe_table_setting* settings;
  const char* remaps;  // the path of a file with the remaps of pruned tables, or NULL

  // Each may be NULL. The last two are called once the model is written.
  void* user;
  int32_t (*select)(void* user, const char* key);  // whether to take this tensor
  void (*progress)(void* user, int64_t done_bytes, int64_t total_bytes);
  void (*converted)(void* user, const char* table, const tbe_quantization_error* error);
  void (*left_out)(void* user, const char* key, const char* reason);

  int64_t force;  // not 0: replace `output` even if it is no model
} tbe_convert_options;

// Streams a safetensors checkpoint into a model file; see tbe/file/convert.h.
tbe_status tbe_convert_checkpoint(const char* input, const char* output,
                                  const tbe_convert_options* options);

// ---- Engines ----

enum { TBE_SUM, TBE_MEAN };

typedef struct {
  const char* table;
  int32_t pooling;
} tbe_feature;

// The keys that a keyed table may hold. Without one, it gets no more room than it came with. With
// one, borrowed or mapped rows are copied, and then take updates.
typedef struct {
  const char* table;
  int64_t keys;
} tbe_capacity;

typedef struct {
  size_t struct_size;
  const tbe_feature* features;
  int32_t feature_count;  // 0: one for each table that sums; see tbe_model_check_default_order

  // These and `cpu_allocator` also serve the host tables of a GPU.
  int32_t threads;        // CPU: the most that one lookup uses; 0: one for each usable core
  const char* target;     // CPU: one of tbe_cpu_target's; NULL: the best
  tbe_executor executor;  // CPU: the server's own threads, in place of `threads`

  tbe_allocator cpu_allocator;
  tbe_allocator gpu_allocator;

  void (*log)(void* user, const char* line);  // NULL: standard error
  void* log_user;

  const tbe_capacity* capacities;
  int64_t capacity_count;

  // GPU: the tables that stay in host memory; see PlacementOptions in tbe/cuda/options.h. A budget
  // lets the engine leave further ones there, so that the rest and the cache take at most so much.
  const char* const* host_tables;
  int64_t host_table_count;
  int64_t has_gpu_budget;
  int64_t gpu_budget_bytes;
  int64_t gpu_cache_bytes;  // for the hot rows of tables that are not on the GPU; 0: no cache
} tbe_engine_options;

// `device` is "cpu", "cuda", "cuda:N" or "auto", which logs what it picked and why.
tbe_status tbe_engine_create(const tbe_model* model, const char* device,
                             const tbe_engine_options* options, tbe_engine** engine);

// Other features over the engine's tables. The two engines share the rows, the versions and the
// counts, so a swap or an update through either is one of both.
tbe_status tbe_engine_with_features(const tbe_engine* engine, const tbe_feature* features,
                                    int32_t count, tbe_engine** sibling);

// TBE_OK if the GPU can run lookups, or else TBE_UNAVAILABLE with the reason.
tbe_status tbe_check_gpu(int32_t gpu);

// The instruction sets that this processor can run, best first, and NULL past the last.
const char* tbe_cpu_target(int32_t index);

// The GPU that the engine runs on, or -1 for the CPU.
int32_t tbe_engine_gpu(const tbe_engine* engine);
int32_t tbe_engine_feature_count(const tbe_engine* engine);

// The columns of a pooled output.
int64_t tbe_engine_width(const tbe_engine* engine);

// The index of a feature's table, and its first column in a pooled output. The index is for the
// model that tbe_engine_model gives, which lacks the tables that the first engine's features left
// out.
tbe_status tbe_engine_feature(const tbe_engine* engine, int32_t index, int32_t* table,
                              int64_t* column);

// For people. It lives as long as the engine.
const char* tbe_engine_description(const tbe_engine* engine);

// Memory of the engine's device, and a blocking copy to or from it, for programs that serve either
// device without calling CUDA.
tbe_status tbe_engine_allocate(const tbe_engine* engine, int64_t bytes, tbe_buffer** buffer);
tbe_status tbe_engine_copy(const tbe_engine* engine, void* to, const void* from, int64_t bytes);
void* tbe_buffer_data(const tbe_buffer* buffer);
void tbe_buffer_free(tbe_buffer* buffer);

void tbe_engine_free(tbe_engine* engine);

// ---- Refreshing an engine while it serves ----

// The tables have a version, which starts at 1. Each swap and each update adds 1, and each lookup
// sees one whole version. After a failure the old one goes on serving. Below, `version` is set on
// success unless it is NULL. These calls block, and any thread may make them.
int64_t tbe_engine_version(const tbe_engine* engine);

// Replaces the tables that `model` has, and keeps the rest. Row counts may change; names, dims,
// formats and which tables are keyed may not. Returns once the engine has let go of the old
// version's memory.
//
// Updates go on meanwhile, and the swap applies them to the new tables too. If a new table cannot
// take one of them, the swap fails with TBE_ABORTED. A table whose rows this engine has updated in
// place since `model` was made is refused, as the earlier rows are gone.
tbe_status tbe_engine_swap(tbe_engine* engine, const tbe_model* model, int64_t* version);

// Like tbe_engine_swap, but the swap begins before the model is opened, so it also keeps the
// updates that arrive during tbe_model_load. It calls `open` once, on this thread, and only then
// waits for other swaps. `open` sets `*model`, which the caller frees after the swap has returned.
// If `open` fails, the swap returns its status, and tbe_last_error keeps the message that it had
// then.
tbe_status tbe_engine_swap_from(tbe_engine* engine,
                                tbe_status (*open)(void* user, const tbe_model** model), void* user,
                                int64_t* version);

enum { TBE_WRITE_FLOATS, TBE_WRITE_PACKED, TBE_ERASE };

// Writes a row for each id, which a keyed table inserts if it lacks it, or erases keys. The ids and
// rows are in host memory. See tbe/update.h.
typedef struct {
  size_t struct_size;
  const char* table;
  int32_t kind;
  tbe_indices ids;
  const void* rows;  // `ids.size` of them
  int32_t dim;
  tbe_format format;    // packed rows, which have no padding
  tbe_float_type type;  // floats, as are the next two
  int32_t method;
  int64_t row_stride;  // elements from a row to the next; 0: `dim`
} tbe_row_change;

// Changes rows in place. The batch is checked whole, and lookups see all of it or none. Of two
// changes to one row the later wins. Refuses tables that are borrowed, mapped or remote, or that an
// engine with other versions serves too.
tbe_status tbe_engine_update(tbe_engine* engine, const tbe_row_change* changes, int64_t count,
                             int64_t* version);

// These write one whole version, from either device, as tbe_model_save does. Swaps and updates
// wait. They refuse if the features left out a table of the first model.
tbe_status tbe_engine_save(const tbe_engine* engine, const char* path, int64_t* version);
tbe_status tbe_engine_save_with_options(const tbe_engine* engine, const char* path,
                                        const tbe_save_options* options, int64_t* version);

// The tables as they are served now. The model keeps their memory alive.
tbe_status tbe_engine_model(const tbe_engine* engine, tbe_model** model);

// The same as a streamed model: an engine that is given it, on any device, copies the rows and is
// then independent of this one. That fails with TBE_ABORTED if this engine has changed meanwhile.
// Remote tables stay remote.
tbe_status tbe_engine_stream_model(const tbe_engine* engine, tbe_model** model);

// ---- Counts ----

// tbe/stats.h describes the fields of these two.
typedef struct {
  size_t struct_size;
  int64_t version;
  int64_t swaps;
  int64_t updates;
  int64_t old_versions;
  int64_t requests;
  int64_t ids;
  int64_t bad_ids;
  int64_t gpu_cache_bytes;
  int64_t source_cache_bytes;
  int64_t table_count;
} tbe_totals;

enum { TBE_ON_HOST, TBE_ON_GPU, TBE_REMOTE };

typedef struct {
  size_t struct_size;
  const char* name;  // lives as long as the tbe_stats
  int64_t residence;
  int64_t version;
  int64_t rows;
  int64_t host_bytes;
  int64_t gpu_bytes;
  int64_t keys;
  int64_t capacity;
  int64_t ids;
  int64_t bad_ids;
  int64_t cache_hits;
  int64_t fetched_rows;
  int64_t source_cache_hits;
} tbe_table_stats;

// Reads the counts, which stops no lookup. The caller sets the `struct_size` of what it then asks
// for. Tables are in byte order of their names.
tbe_status tbe_engine_stats(const tbe_engine* engine, tbe_stats** stats);
tbe_status tbe_stats_totals(const tbe_stats* stats, tbe_totals* totals);
tbe_status tbe_stats_table(const tbe_stats* stats, int32_t index, tbe_table_stats* table);
void tbe_stats_free(tbe_stats* stats);

// ---- Lookups ----

typedef struct {
  size_t struct_size;
  int64_t max_ids;       // 0: 2^22
  int64_t max_bags;      // features times batch size; 0: 2^22
  int64_t skip_bad_ids;  // only count them
} tbe_context_options;

tbe_status tbe_context_create(const tbe_engine* engine, const tbe_context_options* options,
                              tbe_context** context);

// With T features and B samples, bag `t * B + b` holds the ids of feature t for sample b.
typedef struct {
  size_t struct_size;
  tbe_indices indices;
  tbe_indices offsets;   // T * B + 1 values,
  tbe_indices lengths;   // or T * B of these
  const float* weights;  // one for each id, or NULL; pooled lookups only

  // If not 0, the offsets or lengths give the count of ids, and the rest of `indices` is ignored. A
  // sequence then fills only the start of its output, and the rest stays as it was.
  int64_t indices_are_capacity;
} tbe_request;

typedef struct {
  size_t struct_size;
  void* data;
  int64_t size;  // in elements
  tbe_float_type type;
  int64_t row_stride;  // pooled lookups only: elements from a sample to the next; 0: no gaps
} tbe_output;

// On the CPU these have finished when they return. On a GPU they are queued on `stream`, and a
// fault in the ids or offsets is returned by tbe_wait or tbe_poll. With host or remote tables they
// take the same buffers, but block, and give TBE_FAILED_PRECONDITION while a graph is captured.
// After a bad id the output is whole, as if that id were -1. After bad offsets or lengths it is all
// NaN, or bytes of 0xFF from tbe_gather_packed.
tbe_status tbe_pooled(tbe_context* context, const tbe_request* request, const tbe_output* out,
                      tbe_stream stream);
tbe_status tbe_sequence(tbe_context* context, const tbe_request* request, const tbe_output* out,
                        tbe_stream stream);
tbe_status tbe_gather_packed(tbe_context* context, const tbe_request* request, void* out,
                             int64_t out_bytes, tbe_stream stream);
tbe_status tbe_dequantize(tbe_context* context, const void* packed, int64_t rows, int32_t dim,
                          tbe_format format, const tbe_output* out, tbe_stream stream);

// From host memory to host memory on either device, with one of the engine's contexts. They block,
// and return the whole verdict. On a GPU they allocate and copy, so they suit tools, not servers.
tbe_status tbe_pooled_from_host(const tbe_engine* engine, tbe_context* context,
                                const tbe_request* request, const tbe_output* out);
tbe_status tbe_sequence_from_host(const tbe_engine* engine, tbe_context* context,
                                  const tbe_request* request, const tbe_output* out);

// tbe_wait waits for the context's queued lookups and for the replays that have been launched, and
// for no other work. tbe_wait_on also waits for all the work of one stream. tbe_poll never blocks.
// A fault that none of them collects is logged within a second.
tbe_status tbe_wait(tbe_context* context);
tbe_status tbe_wait_on(tbe_context* context, tbe_stream replayed_on);
tbe_status tbe_poll(tbe_context* context);

// Each replay of a captured lookup serves the newest version, whole. Bracket the launch of a graph
// with these two to learn that version, and to give all the context's lookups in it the same one.
// Neither waits for the GPU. Between them the context takes no other call, and updates wait.
tbe_status tbe_begin_replay(tbe_context* context, tbe_stream stream);
tbe_status tbe_end_replay(tbe_context* context, tbe_stream stream);

// Nonzero while a graph that has a lookup of this context exists. Such a graph keeps the scratch
// and the tables alive, even after tbe_context_free and tbe_engine_free, and the library frees them
// a little after the graph's end. So if you supply an allocator or a log callback that does not
// last for ever, destroy the graphs first. Neither is then called once the engine has been freed.
int32_t tbe_context_in_graph(const tbe_context* context);

// The version that the latest lookup or tbe_begin_replay saw. It is known when that call returns.
int64_t tbe_context_version(const tbe_context* context);
int64_t tbe_context_bad_id_count(const tbe_context* context);
int64_t tbe_context_scratch_bytes(const tbe_context* context);

void tbe_context_free(tbe_context* context);

#ifdef __cplusplus
}
#endif

#endif  // TBE_CAPI_TBE_H_
