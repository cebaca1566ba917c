// This is the C interface of tbe, which looks up rows of quantized embedding tables on the CPU or
// on an NVIDIA GPU. Link libtbe.so. The simplest use loads a model, makes an engine, and looks up:
//
//   const int32_t ids[] = {0, 1, 2}, offsets[] = {0, 2, 3};  // the bags {0, 1} and {2}
//   float sums[2 * 4];                                       // for a model of one table of dim 4
//   tbe_request request = {sizeof request, .indices = {ids, 3, 0}, .offsets = {offsets, 3, 0}};
//   tbe_output out = {sizeof out, .data = sums, .size = 8};
//
//   tbe_model* model = NULL;
//   tbe_engine* engine = NULL;  // All threads can share it.
//   tbe_status status = tbe_model_load("model.tbe", NULL, &model);
//   if (!status) status = tbe_engine_create(model, "auto", NULL, &engine);
//   if (!status) status = tbe_engine_pooled(engine, &request, &out, NULL);
//   if (status) puts(tbe_last_error());
//   tbe_engine_free(engine);
//   tbe_model_free(model);
//
// A table is a matrix with a row for each id, and its dim is its count of columns. Its rows are
// stored packed, in a format such as 4 bits for each element. A model is a set of tables with
// names, and an engine serves a model on one device. A feature is one input of a request, and reads
// one table. A bag is the list of ids that one sample of a batch has for one feature. A pooled
// lookup combines the rows of each bag, for example into their sum, and a sequence lookup gives the
// row of every id. The id -1 stands for a row that has been pruned, and gives zeros.
// docs/concepts.md in tbe's source has pictures. The C++ headers that the comments below name are
// there too, and have further details.
//
// These rules hold for all the functions:
//
// - A function that can fail returns a tbe_status. None aborts or lets an exception out. A null
//   pointer is refused, except that null options mean the defaults. A function that fails to create
//   a handle sets it to NULL.
// - Any number of threads may use a model or an engine at once. Other handles are for one thread at
//   a time, unless their comments say otherwise.
// - You free each handle that you get. Each keeps alive what it needs, so any order will do, with
//   two exceptions: a tbe_thread_pool must outlive its users, and contexts must outlive their
//   tbe_replay. Freeing NULL does nothing. Free a model as soon as an engine has been made from it.
//   Otherwise the model keeps its rows in memory after the engine has copied them to a GPU or
//   swapped them out.
// - The library keeps no pointer to your structs or strings after a call returns. You own the
//   buffers of a lookup, and the rows of a borrowed table.
// - A callback may be called from any thread, until all that was made with it has been freed.
// - A struct that may grow in later releases starts with `struct_size`. Set that to its size, and
//   leave zero in each field whose default you want: `tbe_request request = {sizeof request};`. A
//   newer library takes the fields that your struct lacks as zero. An older library refuses a field
//   that it does not know, unless that is zero. In an array, all such structs must have one size.
#ifndef TBE_CAPI_TBE_H_
#define TBE_CAPI_TBE_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tbe_table tbe_table;      // This is one table, from which to make a model.
typedef struct tbe_model tbe_model;      // This is a set of tables with names.
typedef struct tbe_engine tbe_engine;    // This serves a model on one device.
typedef struct tbe_context tbe_context;  // This has the scratch memory for one thread's lookups.
typedef struct tbe_replay tbe_replay;    // This gives a CUDA graph one version of the tables.
typedef struct tbe_ticket tbe_ticket;    // This is a lookup that has been started early.
typedef struct tbe_pause tbe_pause;      // This makes an engine's updates wait.
typedef struct tbe_buffer tbe_buffer;    // This is a block of memory on an engine's device.
typedef struct tbe_stats tbe_stats;      // This is a copy of an engine's counters.
typedef struct tbe_thread_pool tbe_thread_pool;  // This has threads that engines can share.
typedef struct CUstream_st* tbe_stream;          // This is a cudaStream_t. The CPU ignores it.

// Returns the version of the library that is loaded, such as "1.2.0". The text is never freed.
const char* tbe_library_version(void);

// ---- Errors ----

// A status is TBE_OK or an error code. The codes are those of Abseil and gRPC, of which these are
// the usual ones. docs/errors.md says what to do about each.
typedef int32_t tbe_status;
enum {
  TBE_OK = 0,
  TBE_CANCELLED = 1,
  TBE_INVALID_ARGUMENT = 3,
  TBE_DEADLINE_EXCEEDED = 4,
  TBE_NOT_FOUND = 5,  // A file, a published model or a feature's table does not exist.
  TBE_PERMISSION_DENIED = 7,
  TBE_RESOURCE_EXHAUSTED = 8,
  TBE_FAILED_PRECONDITION = 9,
  TBE_ABORTED = 10,
  TBE_OUT_OF_RANGE = 11,  // An id is outside its table. Such an id is called a bad id.
  TBE_UNIMPLEMENTED = 12,
  TBE_INTERNAL = 13,
  TBE_UNAVAILABLE = 14,  // No GPU is usable, or no server of a cluster answers.
  TBE_DATA_LOSS = 15,
};

// Returns the message of this thread's latest failure. It is valid until the thread's next failure.
const char* tbe_last_error(void);

// ---- Cancelling ----

// Lets you stop long calls, which are those that load, quantize, convert, create an engine, swap,
// save or publish. It runs `calls(user)` on this thread, and returns its status. Once
// `is_cancelled(user)` is not 0, the long calls inside it return TBE_CANCELLED, and leave files and
// engines as they were. `is_cancelled` is called often and from several threads at once, so it must
// be quick and thread-safe. Neither callback is called after this function has returned.
tbe_status tbe_with_cancellation(int32_t (*is_cancelled)(void* user),
                                 tbe_status (*calls)(void* user), void* user);

// ---- Plain data ----

// A format says how the rows of a table are packed. docs/formats.md gives the bytes of each.
typedef int32_t tbe_format;
enum { TBE_INT2 = 1, TBE_INT4, TBE_INT8, TBE_INT8_F32, TBE_FP8, TBE_FP16, TBE_BF16, TBE_FP32 };

// This is the type of the floats that a lookup writes, or that are to be quantized. Only lookups
// take TBE_FLOAT8_E4M3FN. They round to nearest even, and write 448 with its sign for any greater
// magnitude.
typedef int32_t tbe_float_type;
enum { TBE_FLOAT32, TBE_FLOAT16, TBE_BFLOAT16, TBE_FLOAT8_E4M3FN };

// Returns the size of a packed row without padding, or 0 if the format or the dim is not valid.
int32_t tbe_row_bytes(tbe_format format, int32_t dim);

// Returns the distance in bytes between rows at which a GPU reads them fastest, or 0 if the format
// or the dim is not valid.
int32_t tbe_gpu_stride(tbe_format format, int32_t dim);

// Returns a format's name, such as "int4". Formats count from 1, and past the last this is NULL.
const char* tbe_format_name(tbe_format format);

// Returns the format of a name that a person has typed, such as "INT4" or "float16", or 0 if none.
tbe_format tbe_format_named(const char* name);

// This points to an array of integers, such as ids or offsets. Pass unsigned 64-bit ids as int64,
// so that 2^64 - 1 is the pruned id, -1.
typedef struct {
  const void* data;
  int64_t size;      // This counts values, and not bytes.
  int32_t is_int64;  // If this is 0, the values are int32.
} tbe_indices;

// An allocator lets you supply the library's memory. `allocate` must return memory that is aligned
// to 256 bytes, or NULL if there is not enough. Both callbacks must be thread-safe. An allocator
// that is all zeros means the library's own.
typedef struct {
  void* user;
  void* (*allocate)(void* user, int64_t bytes);
  void (*deallocate)(void* user, void* data, int64_t bytes);
} tbe_allocator;

// An executor lets the library run its work on your threads. `concurrency` is the most workers that
// the library should ask for, and is at least 1. `run` must call `work(job, 0)`, and may call each
// of `work(job, 1)` to `work(job, workers - 1)` at most once. It may make the calls on any threads,
// and must return only when they have all returned. It must be thread-safe.
typedef struct {
  void* user;
  int32_t concurrency;
  void (*run)(void* user, int32_t workers, void (*work)(void* job, int32_t worker), void* job);
} tbe_executor;

// By default each engine starts threads of its own. To share threads, make a pool and give its
// executor to each engine. The thread that looks up counts as one of the `threads`. Here and in all
// options, 0 threads means one for each core that the process may use (UsableCores in
// tbe/executor.h). Free the pool only after all that was made with its executor.
tbe_status tbe_thread_pool_create(int32_t threads, tbe_thread_pool** pool);
tbe_executor tbe_thread_pool_executor(const tbe_thread_pool* pool);
void tbe_thread_pool_free(tbe_thread_pool* pool);

// ---- Features ----

// A pooling says what a pooled lookup makes of the rows of a bag. It gives their sum, their mean,
// or the greatest value of each column. TBE_PADDED puts the rows side by side, and zeros after them
// up to `max_length` rows. TBE_NONE gives a row for each id, and needs a request with `no_expand`.
enum { TBE_SUM, TBE_MEAN, TBE_MAX, TBE_PADDED, TBE_NONE };

// This is the short form of a feature, which names the table that it reads and has no options.
typedef struct {
  const char* table;
  int32_t pooling;
} tbe_feature;

// This is the full form of a feature. Feature in tbe/feature.h says exactly what each option does.
typedef struct {
  size_t struct_size;
  const char* table;
  int32_t pooling;
  int32_t max_length;  // If this is not 0, only the last so many ids of each bag count.

  // If this is not 0, an id maps to row `id % rows`, where the remainder is never negative.
  int32_t modulo;

  // If the first is not 0, `padding_id` is left out of each bag, and also out of a mean's count.
  int32_t has_padding_id;
  int64_t padding_id;

  // If this is not NULL, it names a table of dim 1 with the weight of each position in a bag.
  const char* position_weights;
} tbe_feature_spec;

// ---- Tables ----

// Without a remap, an id is a row number. A remap is an array or a hash table that translates ids
// into row numbers. A table with a hash remap is called keyed: any id but -1 may be a key of it,
// and updates can insert and erase keys. A key that it lacks reads its default row if it has one,
// and otherwise acts as -1.
enum { TBE_REMAP_NONE, TBE_REMAP_ARRAY, TBE_REMAP_HASH };

// A layout says where the packed rows of a table are, and how they are arranged.
typedef struct {
  size_t struct_size;
  const void* data;
  int64_t rows;
  int32_t dim;
  int32_t stride;  // Rows begin this many bytes apart. 0 means that they have no padding.
  tbe_format format;
  int32_t on_gpu;  // If this is not 0, both pointers are to the memory of the GPU `gpu`.
  int32_t gpu;

  // These three describe the remap, if there is one. Its entries are as in tbe/layout.h.
  int32_t remap_kind;
  int64_t remap_size;
  const void* remap_data;

  // If the first is not 0, the table is keyed, and the keys that it lacks read row `default_row`.
  int64_t has_default_row;
  int64_t default_row;
} tbe_layout;

// Makes a borrowed table, which uses your rows where they are. They must outlive every model,
// engine and context that is made from the table, and must not change during a lookup.
// tbe_model_create checks the layout, and also the rows if they are in host memory, so fill them in
// before that call.
tbe_status tbe_table_borrow(const char* name, const tbe_layout* layout, tbe_table** table);

// This points to a matrix of floats that is to be quantized.
typedef struct {
  size_t struct_size;
  const void* data;
  int64_t rows;
  int32_t dim;
  tbe_float_type type;
  int64_t row_stride;  // Rows begin this many elements apart. 0 means `dim`.
  int32_t on_gpu;      // If this is not 0, `data` is in the memory of the GPU `gpu`.
  int32_t gpu;
  tbe_stream stream;  // On a GPU, the quantizer runs after all that is queued on this stream.
} tbe_floats;

// These are the methods of quantizing. TBE_MIN_MAX covers each row's range from its least value to
// its greatest. TBE_SEARCH takes longer, and looks for the range that gives the least error.
enum { TBE_MIN_MAX, TBE_SEARCH };

// This says how much accuracy a table has lost by being quantized. A relative error is the norm of
// the difference from the floats, divided by the norm of the floats.
typedef struct {
  double relative;    // This is the relative error of the whole table.
  int64_t worst_row;  // This row has the greatest relative error. It is -1 if all are exact.
  double worst_row_relative;  // This is that row's relative error.
} tbe_quantization_error;

// These are the options of tbe_table_quantize.
typedef struct {
  size_t struct_size;
  tbe_format format;              // 0 means TBE_INT4.
  int32_t method;                 // This is TBE_MIN_MAX or TBE_SEARCH.
  int32_t stride;                 // This is as in tbe_layout.
  int32_t threads;                // A GPU ignores this.
  tbe_allocator allocator;        // This supplies memory on the device of the floats.
  tbe_quantization_error* error;  // If this is not NULL, it receives the error.
} tbe_quantize_options;

// Makes a table from floats, and blocks until that is done. The table owns its rows, which are on
// the same device as the floats. It refuses a NaN, an infinity, and values that are too large or
// too small for the format. A GPU makes the same bytes as the CPU, but refuses TBE_SEARCH and
// `error`.
tbe_status tbe_table_quantize(const char* name, const tbe_floats* floats,
                              const tbe_quantize_options* options, tbe_table** table);

// These three give a remap to a table in host memory, and copy their input. `rows[id]` is the row
// of `id`, or -1 if that id is pruned. `pairs` holds an id, its row, the next id, its row and so
// on. `keys[i]` is the id of row i. The last two functions make a keyed table. tbe/remap.h says
// what each refuses.
tbe_status tbe_table_set_array_remap(tbe_table* table, tbe_indices rows);
tbe_status tbe_table_set_hash_remap(tbe_table* table, tbe_indices pairs);
tbe_status tbe_table_set_keys(tbe_table* table, tbe_indices keys);

// Makes the keys that a keyed table lacks read row number `row`, in place of zeros. Call it after
// giving the table its keys, because a new remap drops the default row.
tbe_status tbe_table_set_default_row(tbe_table* table, int64_t row);

void tbe_table_free(tbe_table* table);

// ---- Models ----

// Makes a model that shares the rows of the tables, whose handles you may then free. The model
// remembers the order of `tables` (see tbe_model_check_default_order). It refuses borrowed rows in
// host memory if their bytes show that they are not laid out as their format says
// (tbe/file/check_packed.h).
tbe_status tbe_model_create(tbe_table* const* tables, int32_t count, tbe_model** model);

// Makes a model of only `tables`, each of which has the name of one of `model`'s. The result keeps
// the order that `model` remembers, and also its stored features if it has all their tables.
tbe_status tbe_model_with_tables(const tbe_model* model, tbe_table* const* tables, int32_t count,
                                 tbe_model** with_tables);

// Makes a model of the same tables that stores these features, or none if `count` is 0. An engine
// has its model's stored features if it is given no others. Saving and publishing keep them.
tbe_status tbe_model_with_features(const tbe_model* model, const tbe_feature_spec* features,
                                   int32_t count, tbe_model** with_features);

// This is one entry of a model's metadata, which is text of your choice that is stored with the
// model, such as the name of its training run. Both strings are UTF-8, and the key is not empty. A
// model may have 1,024 entries, with 1 MiB of text in all.
typedef struct {
  const char* key;
  const char* value;
} tbe_metadata_entry;

// Makes a model of the same tables and features that has these entries as its metadata, or none if
// `count` is 0. It refuses a key that occurs twice. Saving and publishing keep the metadata.
tbe_status tbe_model_with_metadata(const tbe_model* model, const tbe_metadata_entry* entries,
                                   int32_t count, tbe_model** with_metadata);

// These two give the model's metadata, in byte order of the keys. The strings live as long as the
// model. For the metadata of the version that an engine serves, ask the model of tbe_engine_model.
int32_t tbe_model_metadata_count(const tbe_model* model);
tbe_status tbe_model_metadata(const tbe_model* model, int32_t index, tbe_metadata_entry* entry);

// These are the options of tbe_model_load.
typedef struct {
  size_t struct_size;
  int32_t skip_verify;  // If this is not 0, the rows are not checked against their checksums.
  int32_t map;          // If this is not 0, the file is mapped read-only, so processes share it.
  int32_t threads;      // This many threads read the file.
  tbe_allocator allocator;

  // If this is not 0, the model is streamed, which means that its rows stay in the file. An engine
  // that is given the model reads and verifies them piece by piece, so a GPU needs no copy of them
  // on the host. Remaps are still read whole. This cannot be combined with `map`.
  int64_t stream;

  // These two apply to a model in a cluster. The first is how long a lookup may wait for its rows.
  // The second is the size of a cache in host memory for the rows that are fetched.
  int64_t remote_deadline_ms;  // 0 means 3 seconds.
  int64_t remote_cache_bytes;  // 0 means 256 MiB, and TBE_NO_CACHE means no cache.
} tbe_load_options;

enum { TBE_NO_CACHE = -1 };

// Opens a model file. With libtbe_valkey.so, `path` may also be the address of a model in a Valkey
// or Redis cluster, such as redis://HOST:PORT/NAME. The tables of such a model are called remote,
// because their rows stay in the cluster, and each lookup fetches those that it needs.
tbe_status tbe_model_load(const char* path, const tbe_load_options* options, tbe_model** model);

// These are the options of the functions that save a model file.
typedef struct {
  size_t struct_size;
  int64_t force;  // If this is not 0, even a file that is not a model is replaced.

  // If the first is not 0, the file stores `features` in place of the model's own. With a count of
  // 0 it then stores none.
  int64_t has_features;
  const tbe_feature_spec* features;
  int64_t feature_count;

  // If the first is not 0, the file stores `metadata` in place of the model's own.
  int64_t has_metadata;
  const tbe_metadata_entry* metadata;
  int64_t metadata_count;
} tbe_save_options;

// These two write a model file, and replace any old one atomically. Without `force`, they leave
// alone a file that is neither a model nor empty, and return TBE_FAILED_PRECONDITION. They refuse
// tables that are on a GPU; use tbe_engine_save for those.
tbe_status tbe_model_save(const tbe_model* model, const char* path);
tbe_status tbe_model_save_with_options(const tbe_model* model, const char* path,
                                       const tbe_save_options* options);

// These are the options of publishing. tbe/valkey/publish.h describes them in full.
typedef struct {
  size_t struct_size;
  int64_t grace_ms;     // The old version is kept for this long. 0 means 2 seconds.
  int64_t deadline_ms;  // Each exchange with the cluster may take this long. 0 means 5 seconds.
  void* user;           // `progress` gets this.
  void (*progress)(void* user, int64_t done_bytes, int64_t total_bytes);  // It may be NULL.
  int64_t force;  // If this is not 0, it publishes even what running engines cannot move to.

  // These are for services that hide a command. If the first is not 0, the servers' room is not
  // checked, which needs INFO. If the second is not 0, the replicas are not waited for, which needs
  // INFO and WAIT.
  int64_t skip_room_check;
  int64_t skip_replica_wait;
} tbe_publish_options;

// Uploads the model to a cluster, and then switches the address to it atomically. It needs
// libtbe_valkey.so. If it is cancelled after the switch, it returns TBE_OK at once, and the next
// publish deletes the old version.
tbe_status tbe_model_publish(const tbe_model* model, const char* address,
                             const tbe_publish_options* options);

// Removes a name from a cluster, and deletes all its versions. The lookups of engines that still
// read it then fail. It returns TBE_NOT_FOUND if the cluster has nothing under the name. It needs
// libtbe_valkey.so, and of the options it uses only `deadline_ms` and `skip_replica_wait`.
tbe_status tbe_unpublish(const char* address, const tbe_publish_options* options);

// Makes a copy of the model on a GPU, which several engines can then serve without copies of their
// own. `allocator` may be NULL.
tbe_status tbe_model_upload(const tbe_model* model, int32_t gpu, const tbe_allocator* allocator,
                            tbe_model** uploaded);

// Returns the count of tables. This and the other functions that return a count return 0 for NULL.
int32_t tbe_model_table_count(const tbe_model* model);

// Returns the index of the table with this name, or -1 if the model lacks it.
int32_t tbe_model_find(const tbe_model* model, const char* name);

// Does the same for `count` different names, but also finds a TorchRec table under its other names,
// as a swap does. It writes an index or -1 to each of `indices`, and refuses a name that could
// stand for two tables.
tbe_status tbe_model_match(const tbe_model* model, const char* const* names, int32_t count,
                           int32_t* indices);

// Gives the name and the layout of a table. Tables are sorted by name in byte order, as strcmp
// compares. Set `layout->struct_size` before the call. What `name` and `layout` then point to lives
// as long as the model. A streamed or remote table has a NULL `data`.
tbe_status tbe_model_table(const tbe_model* model, int32_t index, const char** name,
                           tbe_layout* layout);

// These two give the model's stored features. Set `feature->struct_size` before the second call.
// The names that it then points to live as long as the model.
int32_t tbe_model_feature_count(const tbe_model* model);
tbe_status tbe_model_feature(const tbe_model* model, int32_t index, tbe_feature_spec* feature);

// If a model stores no features, an engine that is given none has one for each table, in byte order
// of the names. That order is easy to mistake in two cases: you passed the tables in a different
// order, or sorting the numbers in their names by value gives a different order ("cat_2" before
// "cat_10"). The lookups of such an engine are then refused. This returns the error that they get,
// whose message lists the features to pass, or TBE_OK if the order is not in doubt.
tbe_status tbe_model_check_default_order(const tbe_model* model);

// Makes a table that shares the rows of one of the model's tables, and does not keep the others
// alive. To swap in only some tables of a file, make a model of such tables.
tbe_status tbe_model_share_table(const tbe_model* model, int32_t index, tbe_table** table);

void tbe_model_free(tbe_model* model);

// ---- Checkpoints ----

// This says what a checkpoint holds. Floats are quantized. Rows that PyTorch or TorchRec has
// already packed are imported with their values unchanged.
enum { TBE_FROM_FLOATS, TBE_FROM_PYTORCH, TBE_FROM_TORCHREC };

// This gives one table another format or dim than tbe_convert_options does. A field that is 0 keeps
// the value from there.
typedef struct {
  const char* table;
  tbe_format format;
  int32_t dim;
} tbe_table_setting;

// This gives a keyed table its default row, as tbe_table_set_default_row does.
typedef struct {
  const char* table;
  int64_t row;
} tbe_default_row;

// This gives a table another name. `from` is its key, or the name that it would otherwise get.
typedef struct {
  const char* from;
  const char* to;
} tbe_rename;

// This says where a file has a block of a tensor, whose elements are little-endian and in row-major
// order. `begin` and `shape` each have a value for every dimension of the tensor.
typedef struct {
  const int64_t* begin;
  const int64_t* shape;
  const char* path;
  int64_t file_offset;
} tbe_tensor_part;

// This describes one tensor of a checkpoint that you list yourself. Its parts must cover it
// exactly, but a tensor that the conversion does not read may have none.
typedef struct {
  size_t struct_size;
  const char* key;
  const char* dtype;  // This is the type's name in safetensors, such as "F32".
  const int64_t* shape;
  int64_t rank;
  const tbe_tensor_part* parts;
  int64_t part_count;
} tbe_listed_tensor;

// This describes one table of the model that a conversion has written.
typedef struct {
  const char* name;
  const char* key;  // The checkpoint has the table under this key.
  int64_t parts;    // The checkpoint has the table in this many parts.
  int64_t rows;
  int32_t dim;
  tbe_format format;
  tbe_quantization_error error;
  double requested_error;  // This is the relative error of what `requests` read, or -1 for nothing.
} tbe_converted_table;

// This describes a whole conversion.
typedef struct {
  size_t struct_size;
  int64_t shards;      // The tensors were in this many files.
  int64_t file_bytes;  // This is the size of the model file.
} tbe_convert_summary;

// These are the options of tbe_convert_checkpoint. They refer to a table by its name in the model.
typedef struct {
  size_t struct_size;
  int32_t from;       // This is one of the TBE_FROM values.
  tbe_format format;  // For floats without a budget, 0 means TBE_INT4. Packed rows need a format.
  int32_t dim;        // Packed rows need this if their padding hides their dim.
  int32_t method;     // For floats, this is TBE_MIN_MAX or TBE_SEARCH.
  int32_t threads;
  int32_t setting_count;
  const tbe_table_setting* settings;
  const char* remaps;  // This is the path of a file with the tables' remaps, or NULL.

  // Each callback may be NULL. `select` returns whether to convert the tensor with this key. Once
  // the model is written, `converted` is called for each table, and `left_out` for each tensor that
  // was left out.
  void* user;
  int32_t (*select)(void* user, const char* key);
  void (*progress)(void* user, int64_t done_bytes, int64_t total_bytes);
  void (*converted)(void* user, const char* table, const tbe_quantization_error* error);
  void (*left_out)(void* user, const char* key, const char* reason);

  int64_t force;  // If this is not 0, `output` is replaced even if it is not a model.

  // The model stores these features and these default rows. Either count may be 0.
  const tbe_feature_spec* features;
  int64_t feature_count;
  const tbe_default_row* default_rows;
  int64_t default_row_count;

  // If this is not 0, TorchRec's tables get the names that TBE_FROM_TORCHREC gives them, and not
  // their keys.
  int32_t short_names;
  // If this is not 0, TorchRec's tables with managed collisions become keyed tables.
  int32_t managed_collisions;
  const tbe_rename* renames;
  int64_t rename_count;

  // The model stores these entries beside the checkpoint's own metadata.
  const tbe_metadata_entry* metadata;
  int64_t metadata_count;

  int64_t shards;  // If this is not 0, the checkpoint must have exactly this many files of tensors.

  // If `budget` is not 0, the model file has at most that many bytes. The floats of each table that
  // `settings` gives no format then get the one that leads to the least error, and `format` must be
  // 0. `requests` is NULL, or the path of a file of requests by which the error is weighed.
  int64_t budget;
  const char* requests;

  // If the count is not 0, these are the checkpoint's tensors, and `input` is only its name.
  const tbe_listed_tensor* tensors;
  int64_t tensor_count;

  // Each of these may be NULL too. Once the model is written, `described` is called for each table,
  // `note` is called with each sentence that the user should read, and `summary` is filled in. What
  // a callback is given lives only until it returns.
  void (*described)(void* user, const tbe_converted_table* table);
  void (*note)(void* user, const char* text);
  tbe_convert_summary* summary;
} tbe_convert_options;

// Converts the safetensors checkpoint `input` into the model file `output`. It works piece by
// piece, and so needs little memory. tbe/file/convert.h has the details.
tbe_status tbe_convert_checkpoint(const char* input, const char* output,
                                  const tbe_convert_options* options);

// ---- Engines ----

// A capacity is the most keys that a keyed table may hold. The engine makes that much room, so that
// updates can insert keys. If the table's rows are borrowed or mapped, the engine copies them, and
// can then update them. A table without a capacity gets no more room than it came with.
typedef struct {
  const char* table;
  int64_t keys;
} tbe_capacity;

// These are the options of an engine, which ignores any that it has no use for.
typedef struct {
  size_t struct_size;

  // These are the features of each request, in order, unless `feature_specs` gives them. With
  // neither, the engine has the model's stored features. If there are none of those either, each
  // table has one feature that sums (see tbe_model_check_default_order).
  const tbe_feature* features;
  int32_t feature_count;

  // These three are for the CPU. A GPU engine also uses `threads`, `executor` and `cpu_allocator`
  // for the tables that it leaves in host memory.
  int32_t threads;        // One lookup uses at most this many threads.
  const char* target;     // This is an instruction set from tbe_cpu_target, or NULL for the best.
  tbe_executor executor;  // If this is set, lookups run on it, and `threads` is ignored.

  tbe_allocator cpu_allocator;
  tbe_allocator gpu_allocator;

  // This takes each line of the library's log. If it is NULL, the log goes to standard error.
  void (*log)(void* user, const char* line);
  void* log_user;

  const tbe_capacity* capacities;
  int64_t capacity_count;

  // These are for a model that is too large for its GPU. The `host_tables` stay in host memory. If
  // `has_gpu_budget` is not 0, the engine also leaves its largest tables there, until the other
  // tables and the cache fit in `gpu_budget_bytes`. The cache keeps the most used rows of host,
  // disk and remote tables in GPU memory. See PlacementOptions in tbe/cuda/options.h.
  const char* const* host_tables;
  int64_t host_table_count;
  int64_t has_gpu_budget;
  int64_t gpu_budget_bytes;
  int64_t gpu_cache_bytes;  // 0 means no cache.

  // If this is not NULL, it takes the line that says which device "auto" picked, in place of `log`.
  // It gets `log_user` too, and is called only on the thread that creates the engine.
  void (*log_device)(void* user, const char* line);

  // These are the features in their full form. It is an error to give both these and `features`.
  const tbe_feature_spec* feature_specs;
  int64_t feature_spec_count;

  // These are for a model that is too large for memory. The `disk_tables` stay in the model file,
  // which must have been loaded with `stream`, and each lookup reads the rows that it needs. If
  // `has_host_budget` is not 0, the engine also leaves there the largest of the tables that it
  // would hold in host memory, until the rest and the cache fit in `host_budget_bytes`. See
  // DiskOptions in tbe/engine.h.
  const char* const* disk_tables;
  int64_t disk_table_count;
  int64_t has_host_budget;
  int64_t host_budget_bytes;
  int64_t host_cache_bytes;  // 0 means the default, and TBE_NO_CACHE means no cache.
  int64_t disk_deadline_ms;  // A lookup may wait this long for the disk. 0 means 3 seconds.
} tbe_engine_options;

// Makes an engine that serves the model on `device`, which is "cpu", "cuda", "cuda:N" or "auto".
// "auto" takes the first GPU if it is usable and the model fits on it, and otherwise the CPU. It
// logs which it took, and why. If the options name features, the engine holds only the tables that
// they use.
tbe_status tbe_engine_create(const tbe_model* model, const char* device,
                             const tbe_engine_options* options, tbe_engine** engine);

// Makes an independent engine, on any device, with a copy of one whole version of `engine`'s
// tables. The updates of `engine` wait during the call, while its lookups and swaps go on. So keep
// any borrowed rows alive until this call has returned, even if a swap has replaced them. Remote
// tables stay remote.
tbe_status tbe_engine_clone(const tbe_engine* engine, const char* device,
                            const tbe_engine_options* options, tbe_engine** copy);

// These two make an engine with other features over the same tables. The two engines share the
// rows, the versions and the counts, so a swap or an update through either is seen by both.
tbe_status tbe_engine_with_features(const tbe_engine* engine, const tbe_feature* features,
                                    int32_t count, tbe_engine** sibling);
tbe_status tbe_engine_with_feature_specs(const tbe_engine* engine, const tbe_feature_spec* features,
                                         int32_t count, tbe_engine** sibling);

// Returns TBE_OK if the GPU can run lookups, and otherwise TBE_UNAVAILABLE with the reason.
tbe_status tbe_check_gpu(int32_t gpu);

// Returns the name of an instruction set that this processor can run. Index 0 is the best one, and
// past the last the result is NULL.
const char* tbe_cpu_target(int32_t index);

// Returns the number of the GPU that the engine runs on, or -1 for the CPU.
int32_t tbe_engine_gpu(const tbe_engine* engine);
int32_t tbe_engine_feature_count(const tbe_engine* engine);

// Returns the count of columns in a pooled output. Each feature takes as many as its table's dim,
// or `max_length` times as many with TBE_PADDED.
int64_t tbe_engine_width(const tbe_engine* engine);

// Gives the index of a feature's table, and the feature's first column in a pooled output. That
// index is for the model that tbe_engine_model gives now, which has only the tables that the engine
// holds. It can change when a swap adds a table.
tbe_status tbe_engine_feature(const tbe_engine* engine, int32_t index, int32_t* table,
                              int64_t* column);

// Returns a line for people, such as "cuda:0 (NVIDIA H200)". It lives as long as the engine.
const char* tbe_engine_description(const tbe_engine* engine);

// The first of these allocates memory on the engine's device. The second copies to or from such
// memory, and blocks. With them, a program can use a context on either device without calling CUDA.
tbe_status tbe_engine_allocate(const tbe_engine* engine, int64_t bytes, tbe_buffer** buffer);
tbe_status tbe_engine_copy(const tbe_engine* engine, void* to, const void* from, int64_t bytes);
void* tbe_buffer_data(const tbe_buffer* buffer);
void tbe_buffer_free(tbe_buffer* buffer);

void tbe_engine_free(tbe_engine* engine);

// ---- Refreshing an engine while it serves ----

// Any thread may call the functions of this section while others look up, and each blocks until it
// is done. If a function's `version` argument is not NULL, it receives the version that the call
// made or saved.

// Returns the version of the engine's tables. It starts at 1, and each swap, commit, rollback and
// update adds 1. Every lookup sees one whole version. If such a call fails, the old version goes on
// serving.
int64_t tbe_engine_version(const tbe_engine* engine);

// Replaces the tables that `model` has, and keeps the rest. A new table may have another format and
// another count of rows. It must have the name and dim of the one that it replaces, and must be
// keyed if and only if that one is. The call returns when no lookup and no tbe_engine_save reads
// the old tables any more. It does not wait for a copy or a publish of the engine.
//
// A table with a new name is added, and tbe_engine_with_features makes an engine that looks it up.
// If `model` has a new name and also lacks a served table, the swap is refused, because that table
// may be misnamed. Engine::Swap in tbe/engine.h has the details.
//
// Updates go on meanwhile, and the swap applies them to the new tables too. If a new table cannot
// take one of them, the swap fails with TBE_ABORTED. A table is also refused if this engine has
// served its rows without a copy and has updated them since `model` was made, because the rows that
// `model` stood for are then gone.
tbe_status tbe_engine_swap(tbe_engine* engine, const tbe_model* model, int64_t* version);

// Like tbe_engine_swap, but the swap begins before the model is opened, so it also keeps the
// updates that arrive during tbe_model_load. It calls `open` once, on this thread, after the swaps
// that were called earlier have ended. `open` sets `*model`, which the caller frees after the swap
// has returned. If `open` fails, the swap returns its status, and tbe_last_error still gives the
// message of the tbe call that failed inside `open`.
tbe_status tbe_engine_swap_from(tbe_engine* engine,
                                tbe_status (*open)(void* user, const tbe_model** model), void* user,
                                int64_t* version);

// These are the options of a swap, and of staging.
typedef struct {
  size_t struct_size;

  // If this is not NULL, only the tables with these names are taken from the model. Naming a
  // table that the engine does not hold confirms that it is to be added.
  const char* const* tables;
  int64_t table_count;
} tbe_swap_options;

// These two are tbe_engine_swap and tbe_engine_swap_from with options.
tbe_status tbe_engine_swap_with_options(tbe_engine* engine, const tbe_model* model,
                                        const tbe_swap_options* options, int64_t* version);
tbe_status tbe_engine_swap_from_with_options(
    tbe_engine* engine, tbe_status (*open)(void* user, const tbe_model** model), void* user,
    const tbe_swap_options* options, int64_t* version);

// These two check and load a model as a swap does, but stop before the switch. They give the
// version that would be served as an engine of its own, which takes lookups and updates. Each
// update of `engine` is applied to the staged tables too. Free `staged` with tbe_engine_free, which
// discards the tables unless they have been committed. StagedVersion in tbe/engine.h has the
// details.
tbe_status tbe_engine_stage(tbe_engine* engine, const tbe_model* model,
                            const tbe_swap_options* options, tbe_engine** staged);
tbe_status tbe_engine_stage_from(tbe_engine* engine,
                                 tbe_status (*open)(void* user, const tbe_model** model),
                                 void* user, const tbe_swap_options* options, tbe_engine** staged);

// These are the options of tbe_staged_commit.
typedef struct {
  size_t struct_size;
  int64_t keep_previous;  // If this is not 0, the replaced tables are kept for a rollback.
  int64_t force;          // If this is not 0, it commits even tables that have missed updates.
} tbe_commit_options;

// The first of these makes the engine that staged the tables serve them. It is TBE_ABORTED if they
// have missed an update that they could not take. The second frees the staged tables. After either,
// the calls of `staged` return TBE_FAILED_PRECONDITION, and you must still free its handle.
tbe_status tbe_staged_commit(tbe_engine* staged, const tbe_commit_options* options,
                             int64_t* version);
tbe_status tbe_staged_discard(tbe_engine* staged);

// These are the options of tbe_engine_rollback.
typedef struct {
  size_t struct_size;
  int64_t force;  // If this is not 0, it goes back even to tables that have missed updates.
} tbe_rollback_options;

// The first of these switches back to the tables that the latest commit has kept, without loading
// anything. They take each update while they are kept, and it is TBE_ABORTED if they have missed
// one that they could not take. It is TBE_FAILED_PRECONDITION if none are kept. The second frees
// them.
tbe_status tbe_engine_rollback(tbe_engine* engine, const tbe_rollback_options* options,
                               int64_t* version);
tbe_status tbe_engine_drop_previous(tbe_engine* engine);

// These are the kinds of change in an update.
enum { TBE_WRITE_FLOATS, TBE_WRITE_PACKED, TBE_ERASE };

// A change writes a row for each id, or erases ids from a keyed table. It quantizes floats to the
// table's format, while packed rows must have that format already and no padding. A keyed table
// inserts the ids that it lacks. The ids and rows must be in host memory. See tbe/update.h.
typedef struct {
  size_t struct_size;
  const char* table;
  int32_t kind;  // This is TBE_WRITE_FLOATS, TBE_WRITE_PACKED or TBE_ERASE.
  tbe_indices ids;
  const void* rows;  // This has one row for each id.
  int32_t dim;
  tbe_format format;    // Only packed rows use this.
  tbe_float_type type;  // Only floats use this and the next two.
  int32_t method;
  int64_t row_stride;  // Rows begin this many elements apart. 0 means `dim`.
} tbe_row_change;

// Changes rows in place. The whole batch is checked first, and a lookup sees all of it or none. If
// two changes write one row, the later wins. It refuses a table that is borrowed, mapped, on disk
// or remote. It also refuses rows that another engine serves too, because that engine would see
// them change. Engines that tbe_engine_with_features has linked count as one.
tbe_status tbe_engine_update(tbe_engine* engine, const tbe_row_change* changes, int64_t count,
                             int64_t* version);

// Does the same to a staged version, for changes that were made before it was staged. It leaves out
// the ids that the serving engine has updated since then, because their staged rows are newer.
tbe_status tbe_staged_catch_up(tbe_engine* staged, const tbe_row_change* changes, int64_t count,
                               int64_t* version);

// These two write one whole version to a file as tbe_model_save does, from either device. Updates
// wait meanwhile. A save is refused if the engine does not hold all the tables of the model that it
// was created from, because the file would silently lack some.
tbe_status tbe_engine_save(const tbe_engine* engine, const char* path, int64_t* version);
tbe_status tbe_engine_save_with_options(const tbe_engine* engine, const char* path,
                                        const tbe_save_options* options, int64_t* version);

// Gives the tables as they are served now. The model shares their memory and keeps it alive.
tbe_status tbe_engine_model(const tbe_engine* engine, tbe_model** model);

// Gives the same tables as a streamed model. An engine that is given it, on any device, copies the
// rows and is then independent of this one. The copy fails with TBE_ABORTED if an update changes
// the rows meanwhile, so hold a pause until the copy is done. Swaps do not wait for the copy, so
// keep any borrowed rows alive until then too. Remote tables stay remote.
tbe_status tbe_engine_stream_model(const tbe_engine* engine, tbe_model** model);

// Waits for the updates under way, and makes later ones wait until any thread frees the pause.
// Lookups and swaps go on. A thread that updates the engine while it holds a pause waits for ever.
tbe_status tbe_engine_pause_updates(const tbe_engine* engine, tbe_pause** pause);
void tbe_pause_free(tbe_pause* pause);

// Publishes one whole version of the engine's tables as tbe_model_publish does, from either device.
// Updates wait until the address has been switched. Swaps go on, so keep any borrowed rows alive
// until this call has returned, even if a swap has replaced them.
tbe_status tbe_engine_publish(const tbe_engine* engine, const char* address,
                              const tbe_publish_options* options);

// ---- Counts ----

// These are the counters of a whole engine. EngineStats in tbe/stats.h describes the fields.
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
  int64_t previous_version;
  int64_t missed_updates;
  int64_t metadata_count;
} tbe_totals;

// These are the values of `residence`, which says where a table's rows are.
enum { TBE_ON_HOST, TBE_ON_GPU, TBE_REMOTE, TBE_ON_DISK };

// These are the counters of one table. TableStats in tbe/stats.h describes the fields.
typedef struct {
  size_t struct_size;
  const char* name;  // This lives as long as the tbe_stats.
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
  int64_t missing_keys;
  int64_t generation;
  int64_t previous_generation;
  int64_t uses_io_uring;
  int64_t uses_direct_io;
} tbe_table_stats;

// The first of these copies the engine's counters, and holds up no lookup. The next three read that
// copy into a struct. If that has a `struct_size`, you must set it first. Tables are in byte order
// of their names, and the served version's metadata in that of its keys. The strings live as long
// as the tbe_stats.
tbe_status tbe_engine_stats(const tbe_engine* engine, tbe_stats** stats);
tbe_status tbe_stats_totals(const tbe_stats* stats, tbe_totals* totals);
tbe_status tbe_stats_table(const tbe_stats* stats, int32_t index, tbe_table_stats* table);
tbe_status tbe_stats_metadata(const tbe_stats* stats, int32_t index, tbe_metadata_entry* entry);
void tbe_stats_free(tbe_stats* stats);

// A label has a name of ASCII letters, digits and underscores, and any text as its value.
typedef struct {
  const char* name;
  const char* value;
} tbe_label;

// This gives an engine the labels that all its samples get on a page for Prometheus.
typedef struct {
  size_t struct_size;
  const tbe_engine* engine;
  const tbe_label* labels;
  int64_t label_count;
} tbe_labeled_engine;

// Writes the counters of the engines in Prometheus's text format. Pass all of a server's engines to
// one call, each with different labels. `*page` gets `*size` bytes and then a NUL, and you free it
// with tbe_prometheus_page_free. tbe/prometheus.h says how names are written.
tbe_status tbe_prometheus_page(const tbe_labeled_engine* engines, int32_t count, char** page,
                               size_t* size);
void tbe_prometheus_page_free(char* page);

// ---- Finding out why a score is wrong ----

// An inspector reads a model without serving it. Any number of threads may use it at once.
// tbe/inspect.h and tbe/diff.h describe the calls of this section in full.
typedef struct tbe_inspector tbe_inspector;

// The first of these opens a model file or an address, and reads rows only when they are needed.
// The second inspects a model that is not on a GPU. The third inspects an engine on either device.
// Each call then reads the version that is served at that time, and the engine's updates wait until
// the call returns. An inspector may outlive its model or engine, but not any borrowed rows.
tbe_status tbe_inspector_open(const char* path, tbe_inspector** inspector);
tbe_status tbe_inspector_of_model(const tbe_model* model, tbe_inspector** inspector);
tbe_status tbe_inspector_of_engine(const tbe_engine* engine, tbe_inspector** inspector);
void tbe_inspector_free(tbe_inspector* inspector);

// Gives the model that is inspected, from which you can read its tables, features and metadata.
tbe_status tbe_inspector_model(const tbe_inspector* inspector, tbe_model** model);

// A route says how an id reaches its row, or why it has none. The first four read a row, and the
// others give zeros. Route in tbe/inspect.h describes each.
enum {
  TBE_ROUTE_ROW_NUMBER,
  TBE_ROUTE_ARRAY_REMAP,
  TBE_ROUTE_KEY,
  TBE_ROUTE_DEFAULT_ROW,
  TBE_ROUTE_MISSING_KEY,
  TBE_ROUTE_PRUNED,
  TBE_ROUTE_PADDING,
  TBE_ROUTE_BAD_ID,
};

// Returns a route's name, such as "default_row", or NULL if there is no such route.
const char* tbe_route_name(int32_t route);

// A trace says what a lookup does with one id. The library allocates the results in this section,
// so they have no `struct_size`. All that a result points to lives until you free the result.
typedef struct {
  int32_t route;
  int32_t dim;
  const float* values;  // These are the `dim` floats that a sequence lookup writes for the id.
  int64_t table_id;     // This is the id that the table is asked for, after the feature's options.
  int64_t row;          // This is the number of the row that is read, or -1 if none is.

  // This is the row as it is stored, without padding. It has no bytes if no row is read.
  const void* packed;
  int32_t packed_bytes;

  // If the first is not 0, the row has an integer format, and code q stands for `scale * q + bias`.
  int32_t has_scale;
  float scale;
  float bias;
} tbe_trace;

// Follows `id` through the feature's `padding_id` and `modulo`, and then through its table's remap.
// To ask about a table alone, set only the feature's `table`. A bad id is no error here, and gets
// TBE_ROUTE_BAD_ID. A table that the model lacks is TBE_INVALID_ARGUMENT.
tbe_status tbe_inspector_trace(const tbe_inspector* inspector, const tbe_feature_spec* feature,
                               int64_t id, tbe_trace** trace);
void tbe_trace_free(tbe_trace* trace);

// This is one key of a keyed table, with the number of its row.
typedef struct {
  int64_t key;
  int64_t row;
} tbe_stored_key;

// This lists the keys of a table, in ascending order.
typedef struct {
  const tbe_stored_key* keys;
  int64_t count;
} tbe_keys;

// Lists the keys of a keyed table. A table that is not keyed is TBE_INVALID_ARGUMENT.
tbe_status tbe_inspector_keys(const tbe_inspector* inspector, const char* table, tbe_keys** keys);
void tbe_keys_free(tbe_keys* keys);

// This is an id that reads other values than before, with the greatest difference among them.
typedef struct {
  int64_t id;
  double change;
} tbe_changed_id;

// This compares the old and the new version of one table. TableDiff in tbe/diff.h describes the
// fields.
typedef struct {
  const char* name;
  const char* new_name;
  const tbe_layout* before;  // This is NULL if the old model lacks the table.
  const tbe_layout* after;   // This is NULL if the new model lacks it.
  int32_t same;
  int32_t default_row_changed;
  int64_t common;
  int64_t added;
  int64_t removed;
  int64_t changed;
  int64_t not_finite;
  double relative_change;
  double max_change;

  // Each list has at most `max_ids` entries.
  const tbe_changed_id* changed_ids;
  int64_t changed_id_count;
  const int64_t* added_ids;
  int64_t added_id_count;
  const int64_t* removed_ids;
  int64_t removed_id_count;
} tbe_table_diff;

// This compares two models. `same` is not 0 if their stored features and all the compared tables
// are the same.
typedef struct {
  int32_t same;
  int32_t features_changed;
  const tbe_table_diff* const* tables;  // These are in byte order of their names.
  int64_t table_count;
} tbe_diff;

// These are the options of tbe_inspector_diff.
typedef struct {
  size_t struct_size;
  const char* const* tables;  // If the count is not 0, only these tables are compared.
  int64_t table_count;
  int64_t max_ids;  // Each list of ids has at most this many. 0 means 10, and TBE_NO_IDS means 0.
  int64_t threads;
} tbe_diff_options;

enum { TBE_NO_IDS = -1 };

// Tells what each id reads differently in `after` than in `before`. It can be cancelled.
tbe_status tbe_inspector_diff(const tbe_inspector* before, const tbe_inspector* after,
                              const tbe_diff_options* options, tbe_diff** diff);
void tbe_diff_free(tbe_diff* diff);

// ---- Lookups ----

// A request has the bags of a batch of samples. With T features and B samples, bag `t * B + b`
// holds the ids of feature t for sample b. Give either `offsets` or `lengths` to say where the bags
// are. With `batch_sizes`, each feature has its own count of bags, and the sum of those counts
// takes the place of T * B. Request in tbe/request.h describes the fields in full.
typedef struct {
  size_t struct_size;
  tbe_indices indices;   // This has the ids of all the bags, one bag after another.
  tbe_indices offsets;   // This has T * B + 1 values, which rise from 0 to the count of ids.
  tbe_indices lengths;   // This has T * B values, which add up to the count of ids.
  const float* weights;  // A pooled lookup may have a factor for each id's row here.

  // If this is not 0, `indices` may be longer than the request needs. The offsets or lengths then
  // give the count of ids, and the rest of `indices` is ignored. A sequence lookup then fills only
  // the start of its output, and leaves the rest as it was.
  int64_t indices_are_capacity;

  // If its size is not 0, this has each feature's count of bags. It is always in host memory. In a
  // pooled output, a feature with one bag is pooled once and written to every sample. The others
  // must then have a bag for each sample, unless the request has one of the next two fields.
  tbe_indices batch_sizes;

  // If its data is not NULL, this has T * S values for an output of S samples. Value `t * S + s`
  // says which of feature t's own bags sample s takes. The values are checked as ids are.
  tbe_indices inverse_indices;

  // If this is not 0, a pooled lookup does not spread the bags out over samples, and writes a
  // matrix for each feature instead. tbe_pooled_parts_by_feature says where each is.
  int64_t no_expand;
} tbe_request;

// An output is the buffer into which a lookup writes. A pooled lookup writes a row for each sample,
// with the features side by side. A sequence lookup writes a row for each id.
typedef struct {
  size_t struct_size;
  void* data;
  int64_t size;  // This counts elements, and not bytes.
  tbe_float_type type;

  // The rows of a pooled output begin this many elements apart. 0 means that they have no gaps
  // between them. Other lookups, and those with `no_expand`, require 0.
  int64_t row_stride;
} tbe_output;

// This is the shape of an output, which is a matrix whose rows follow one another.
typedef struct {
  int64_t rows;
  int64_t columns;
} tbe_shape;

// These two give the shape of an output that is large enough for a request, and read only the
// request's sizes. If the features of a sequence differ in dim, the shape is only an upper bound:
// it has room for rows of the greatest dim, but the lookup writes its rows without gaps. With
// `no_expand`, a pooled output is described as one row, whose length is an upper bound if some
// feature has TBE_NONE.
tbe_status tbe_pooled_shape(const tbe_engine* engine, const tbe_request* request, tbe_shape* shape);
tbe_status tbe_sequence_shape(const tbe_engine* engine, const tbe_request* request,
                              tbe_shape* shape);

// A sequence lookup writes a matrix for each feature, each right after the one before. This gives
// their shapes, so `shapes` needs room for one for each feature. It reads the offsets or lengths,
// which must be in host memory.
tbe_status tbe_sequence_shapes_by_feature(const tbe_engine* engine, const tbe_request* request,
                                          tbe_shape* shapes);

// A part is the matrix of one feature in the output of a request with `no_expand`. It has a row for
// each of the feature's bags, or for each of its ids if the feature has TBE_NONE.
typedef struct {
  int64_t offset;  // The matrix begins at this element of the output.
  int64_t rows;
  int64_t columns;
} tbe_part;

// Gives the parts of that output, so `parts` needs room for one for each feature. If some feature
// has TBE_NONE, it reads the offsets or lengths, which must then be in host memory. Otherwise it
// reads only the request's sizes and `batch_sizes`.
tbe_status tbe_pooled_parts_by_feature(const tbe_engine* engine, const tbe_request* request,
                                       tbe_part* parts);

// These are the options of one lookup. LookupOptions in tbe/engine.h describes them in full.
typedef struct {
  size_t struct_size;
  int64_t skip_bad_ids;  // If this is not 0, bad ids are only counted.
  int64_t* version;      // If this is not NULL, it receives the version that the lookup saw.

  // If this is not 0, the buffers are in the memory of the engine's GPU or in pinned host memory,
  // and the next three fields apply.
  int64_t on_gpu;
  tbe_stream stream;  // The lookup runs on this stream.

  // If this is not 0, the lookup is only queued, and tbe_engine_wait returns its faults.
  int64_t no_wait;

  // This is a number of your choice for the CUDA graph that `stream` is capturing, or 0 for none.
  uint64_t graph;

  // If this is not 0, it acts as `on_gpu` does, except that the request is in host memory and only
  // the output is on the GPU. The call copies the request, so you may reuse its buffers on return,
  // even with `no_wait`. Such a lookup cannot be captured in a CUDA graph.
  int64_t request_on_host;
} tbe_lookup_options;

// These two are the simplest way to look up. Any number of threads may call them at once. By
// default the buffers are in host memory on either device, and the lookup has finished when the
// call returns.
//
// An error in the contents of a request is called a fault. A bad id is TBE_OUT_OF_RANGE and acts as
// -1, so the rest of the output is right. Bad offsets or lengths are TBE_INVALID_ARGUMENT, and fill
// the output with NaN. Wrong sizes and pointers are TBE_INVALID_ARGUMENT too, and leave the output
// as it was.
tbe_status tbe_engine_pooled(const tbe_engine* engine, const tbe_request* request,
                             const tbe_output* out, const tbe_lookup_options* options);
tbe_status tbe_engine_sequence(const tbe_engine* engine, const tbe_request* request,
                               const tbe_output* out, const tbe_lookup_options* options);

// The next three functions concern the lookups of tbe_engine_pooled and tbe_engine_sequence. On the
// original engine, they also cover every engine that has been derived from it by
// tbe_engine_with_features.

// Waits for the lookups that were queued or captured, and returns a fault if any of them had one.
tbe_status tbe_engine_wait(const tbe_engine* engine);

// Returns how many bad ids the finished lookups have met, whether skipped or reported.
int64_t tbe_engine_bad_id_count(const tbe_engine* engine);

// Begins a replay scope (see tbe_replay_begin) for the lookups that were captured with this number
// for their graph, or for all captured lookups if it is 0.
tbe_status tbe_engine_begin_replay(const tbe_engine* engine, uint64_t graph, tbe_stream stream,
                                   tbe_replay** replay);

// ---- Lookups that start early ----

// A ticket lets the rows of host, disk and remote tables be fetched while you do other work. It
// also lets a CUDA graph use such tables. Ticket in tbe/ticket.h describes these calls in full.

// These are the options of tbe_engine_prefetch.
typedef struct {
  size_t struct_size;
  int64_t sequence;      // If this is not 0, the lookup is a sequence lookup, and not a pooled one.
  int64_t skip_bad_ids;  // If this is not 0, bad ids are only counted.
  tbe_float_type type;   // The output must have this type.
} tbe_prefetch_options;

// Starts a lookup and returns at once. The request is in host memory. The call copies it, and
// refuses it if its sizes, offsets or lengths are wrong.
tbe_status tbe_engine_prefetch(const tbe_engine* engine, const tbe_request* request,
                               const tbe_prefetch_options* options, tbe_ticket** ticket);

// These are the options of tbe_ticket_finish.
typedef struct {
  size_t struct_size;
  int64_t* version;  // If this is not NULL, it receives the version that the lookup saw.

  // If this is not 0, the output is in the memory of the engine's GPU or in pinned host memory, and
  // the next two fields apply.
  int64_t on_gpu;
  tbe_stream stream;  // The output is written on this stream, which may be capturing a graph.
  int64_t no_wait;    // If this is not 0, the copy to the output is only queued.
} tbe_finish_options;

// Waits for the lookup, writes its output, and returns its error if it had one. In a graph, each
// replay writes the output of the ticket's latest request, or NaN if its rows could not be fetched.
tbe_status tbe_ticket_finish(tbe_ticket* ticket, const tbe_output* out,
                             const tbe_finish_options* options);

// Starts another lookup of the same kind. Call it before each launch of a graph that finishes the
// ticket. The output must then keep its shape. After an error the ticket has no result. A NULL
// request only drops the result.
tbe_status tbe_ticket_restart(tbe_ticket* ticket, const tbe_request* request);

// Waits for the lookup and for the copies of its output, and returns its error if it had one.
// Otherwise `version`, if it is not NULL, receives the version that the lookup saw.
tbe_status tbe_ticket_wait(tbe_ticket* ticket, int64_t* version);

// Cancels the lookup if it is still under way. A graph that finishes the ticket gives NaN from then
// on.
void tbe_ticket_free(tbe_ticket* ticket);

// ---- Lookups with a context of your own ----

// A context owns the scratch memory for the lookups of one thread or stream, so that they need no
// allocation and no lock. That memory is sized for these limits, and a larger request is refused.
typedef struct {
  size_t struct_size;
  int64_t max_ids;       // 0 means 2^22.
  int64_t max_bags;      // 0 means 2^22. This counts the bags of all the features together.
  int64_t skip_bad_ids;  // If this is not 0, bad ids are only counted.
} tbe_context_options;

tbe_status tbe_context_create(const tbe_engine* engine, const tbe_context_options* options,
                              tbe_context** context);

// These four take buffers on the engine's device. On the CPU they have finished when they return.
// On a GPU they are only queued on `stream`, so tbe_wait or tbe_poll returns their faults. A GPU
// lookup in host, disk or remote tables blocks while their rows are fetched, and gives
// TBE_FAILED_PRECONDITION if `stream` is capturing a graph.
//
// tbe_gather_packed writes the rows of a sequence still packed, and tbe_dequantize expands such
// rows to floats. Bad input gets what it gets from tbe_engine_pooled, except that tbe_gather_packed
// writes bytes of 0xFF in place of NaN.
tbe_status tbe_pooled(tbe_context* context, const tbe_request* request, const tbe_output* out,
                      tbe_stream stream);
tbe_status tbe_sequence(tbe_context* context, const tbe_request* request, const tbe_output* out,
                        tbe_stream stream);
tbe_status tbe_gather_packed(tbe_context* context, const tbe_request* request, void* out,
                             int64_t out_bytes, tbe_stream stream);
tbe_status tbe_dequantize(tbe_context* context, const void* packed, int64_t rows, int32_t dim,
                          tbe_format format, const tbe_output* out, tbe_stream stream);

// These two look up from host memory into host memory on either device, with one of the engine's
// contexts. They block, and return any fault themselves. On a GPU the context keeps the staging
// buffers that carry requests to the GPU and outputs back.
tbe_status tbe_pooled_from_host(const tbe_engine* engine, tbe_context* context,
                                const tbe_request* request, const tbe_output* out);
tbe_status tbe_sequence_from_host(const tbe_engine* engine, tbe_context* context,
                                  const tbe_request* request, const tbe_output* out);

// These three return and clear the fault that the context holds. A context holds one fault at a
// time, and only logs the count of those that its GPU lookups find meanwhile. tbe_wait first waits
// for the context's queued lookups, including those in graphs that have been launched, and for no
// other work. tbe_wait_on also waits for all the work on one stream. tbe_poll never blocks. A fault
// that none of them collects is logged within a second.
tbe_status tbe_wait(tbe_context* context);
tbe_status tbe_wait_on(tbe_context* context, tbe_stream replayed_on);
tbe_status tbe_poll(tbe_context* context);

// A replay is a launch of a CUDA graph that has captured lookups. Each lookup in it serves the
// newest version of the tables. Call these two before and after the launch to learn which version
// that is, and to give that version to all the context's lookups in the graph. Neither waits for
// the GPU. The time between the two calls is a replay scope, in which the context takes no other
// lookup, and updates wait.
tbe_status tbe_begin_replay(tbe_context* context, tbe_stream stream);
tbe_status tbe_end_replay(tbe_context* context, tbe_stream stream);

// These make a replay scope for a graph with the lookups of several contexts, which all get one
// version. The contexts must share their tables, and must outlive the tbe_replay. Call
// tbe_replay_end right after the graph's launch. Freeing the tbe_replay ends the scope too, but
// cannot report an error.
tbe_status tbe_replay_begin(tbe_context* const* contexts, int32_t count, tbe_stream stream,
                            tbe_replay** replay);
int64_t tbe_replay_version(const tbe_replay* replay);
tbe_status tbe_replay_end(tbe_replay* replay);
void tbe_replay_free(tbe_replay* replay);

// Returns the version that the latest lookup or tbe_begin_replay saw. It is known as soon as that
// call returns, also on a GPU.
int64_t tbe_context_version(const tbe_context* context);

// Returns how many bad ids the context's finished lookups have met, whether skipped or reported.
int64_t tbe_context_bad_id_count(const tbe_context* context);

// Returns the size of the context's scratch memory on the engine's device.
int64_t tbe_context_scratch_bytes(const tbe_context* context);

// A CUDA graph that has a lookup of this context keeps the scratch memory and the tables alive,
// even after tbe_context_free and tbe_engine_free. The library frees them a little after the graph
// is destroyed, and may call your allocator or log callback until then. To be sure that those calls
// have ended, destroy the graphs first, then free the contexts, and then the engine.
void tbe_context_free(tbe_context* context);

#ifdef __cplusplus
}
#endif

#endif  // TBE_CAPI_TBE_H_
