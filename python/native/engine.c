// These functions make engines and their threads, and read their counts.
#include "python/native/feature.h"
#include "python/native/module.h"

// Python.h comes before any system header.
#include <stdio.h>

#define THREAD_POOL "tbe.thread_pool"

// The pool is never freed, because the engines that use it do not own it.
static PyObject* NewThreadPool(PyObject* Py_UNUSED(module), PyObject* args) {
  int threads;
  if (!PyArg_ParseTuple(args, "i", &threads)) return NULL;
  tbe_thread_pool* pool;
  const tbe_status status = tbe_thread_pool_create(threads, &pool);
  return status != TBE_OK ? Raise(status) : PyCapsule_New(pool, THREAD_POOL, NULL);
}

static int ToExecutor(PyObject* capsule, tbe_executor* executor) {
  if (capsule == Py_None) return true;
  const tbe_thread_pool* pool = PyCapsule_GetPointer(capsule, THREAD_POOL);
  *executor = tbe_thread_pool_executor(pool);
  return pool != NULL;
}

static int ToInt64(PyObject* number, int64_t* value) {
  *value = PyLong_AsLongLong(number);
  return !PyErr_Occurred();
}

static int ToBudget(PyObject* bytes, tbe_engine_options* options) {
  options->has_gpu_budget = bytes != Py_None;
  return bytes == Py_None || ToInt64(bytes, &options->gpu_budget_bytes);
}

static int ToHostBudget(PyObject* bytes, tbe_engine_options* options) {
  options->has_host_budget = bytes != Py_None;
  return bytes == Py_None || ToInt64(bytes, &options->host_budget_bytes);
}

static int ToHostCache(PyObject* bytes, int64_t* value) {
  if (bytes == Py_None) return true;
  if (!ToInt64(bytes, value)) return false;
  if (*value == 0) *value = TBE_NO_CACHE;
  return true;
}

static bool ReadCapacity(PyObject* pair, void* element) {
  tbe_capacity* capacity = element;
  return PyArg_ParseTuple(pair, "sO&", &capacity->table, ToInt64, &capacity->keys);
}

enum { kLineBytes = 1024 };

static void KeepLine(void* kept, const char* line) { snprintf(kept, kLineBytes, "%s", line); }

// The source is a model, or an engine whose tables are to be copied.
static PyObject* NewEngine(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model* model = NULL;
  tbe_engine* original = NULL;
  const char* device;
  PyObject *source, *capacities, *host_tables, *disk_tables;
  char line[kLineBytes] = "";
  tbe_engine_options options = {sizeof options, .log_user = line, .log_device = KeepLine};
  if (!PyArg_ParseTuple(args, "OsO&O!O!O&O&O!O&O&O&", &source, &device, ToExecutor,
                        &options.executor, &PyTuple_Type, &capacities, &PyTuple_Type, &host_tables,
                        ToBudget, &options, ToInt64, &options.gpu_cache_bytes, &PyTuple_Type,
                        &disk_tables, ToHostBudget, &options, ToHostCache,
                        &options.host_cache_bytes, ToInt64, &options.disk_deadline_ms) ||
      !(PyCapsule_IsValid(source, MODEL) ? ToModel(source, &model) : ToEngine(source, &original))) {
    return NULL;
  }
  options.capacity_count = PyTuple_Size(capacities);
  options.host_table_count = PyTuple_Size(host_tables);
  options.disk_table_count = PyTuple_Size(disk_tables);
  PyObject* result = NULL;
  if ((options.capacities = ReadTuple(capacities, sizeof(tbe_capacity), ReadCapacity)) != NULL &&
      (options.host_tables = ReadTuple(host_tables, sizeof(char*), ReadString)) != NULL &&
      (options.disk_tables = ReadTuple(disk_tables, sizeof(char*), ReadString)) != NULL) {
    tbe_engine* engine;
    tbe_status status;
    WITHOUT_GIL(status = model != NULL ? tbe_engine_create(model, device, &options, &engine)
                                       : tbe_engine_clone(original, device, &options, &engine));
    const int gpu = tbe_engine_gpu(engine);
    result = Py_BuildValue("Niy", EngineOrRaise(status, engine), gpu, line);
  }
  PyMem_Free((void*)options.capacities);
  PyMem_Free((void*)options.host_tables);
  PyMem_Free((void*)options.disk_tables);
  return result;
}

static PyObject* WithFeatures(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine *engine, *sibling;
  PyObject* tuple;
  if (!PyArg_ParseTuple(args, "O&O", ToEngine, &engine, &tuple)) return NULL;
  tbe_feature_spec* features = ReadFeatures(tuple);
  if (features == NULL) return NULL;
  const int32_t count = (int32_t)PyTuple_Size(tuple);
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_with_feature_specs(engine, features, count, &sibling));
  PyMem_Free(features);
  return EngineOrRaise(status, sibling);
}

static PyObject* DescribeCounts(const tbe_stats* stats, int index) {
  tbe_table_stats of = {.struct_size = sizeof of};
  const tbe_status status = tbe_stats_table(stats, index, &of);
  if (status != TBE_OK) return Raise(status);
  return Py_BuildValue("sl(llllllllllllllNN)", of.name, of.residence, of.version, of.rows,
                       of.host_bytes, of.gpu_bytes, of.keys, of.capacity, of.ids, of.bad_ids,
                       of.cache_hits, of.fetched_rows, of.source_cache_hits, of.missing_keys,
                       of.generation, of.previous_generation, PyBool_FromLong(of.uses_io_uring),
                       PyBool_FromLong(of.uses_direct_io));
}

static PyObject* DescribeStats(const tbe_stats* stats) {
  _Static_assert(sizeof(long) == sizeof(int64_t), "the counts are passed as longs");
  tbe_totals of = {.struct_size = sizeof of};
  const tbe_status status = tbe_stats_totals(stats, &of);
  if (status != TBE_OK) return Raise(status);
  PyObject* tables = PyList_New(of.table_count);
  for (int i = 0; tables != NULL && i < of.table_count; ++i) {
    PyObject* table = DescribeCounts(stats, i);
    if (table == NULL || PyList_SetItem(tables, i, table) < 0) Py_CLEAR(tables);
  }
  PyObject* metadata = tables != NULL ? PyList_New(of.metadata_count) : NULL;
  for (int i = 0; metadata != NULL && i < of.metadata_count; ++i) {
    tbe_metadata_entry entry;
    const tbe_status read = tbe_stats_metadata(stats, i, &entry);
    PyObject* pair = read != TBE_OK ? Raise(read) : Py_BuildValue("ss", entry.key, entry.value);
    if (pair == NULL || PyList_SetItem(metadata, i, pair) < 0) Py_CLEAR(metadata);
  }
  return Py_BuildValue("(lllllllllll)NN", of.version, of.swaps, of.updates, of.old_versions,
                       of.requests, of.ids, of.bad_ids, of.gpu_cache_bytes, of.source_cache_bytes,
                       of.previous_version, of.missed_updates, tables, metadata);
}

static PyObject* Stats(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_engine* engine;
  if (!ToEngine(capsule, &engine)) return NULL;
  tbe_stats* stats;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_stats(engine, &stats));
  PyObject* result = status != TBE_OK ? Raise(status) : DescribeStats(stats);
  tbe_stats_free(stats);
  return result;
}

PyMethodDef engine_functions[] = {
    {"new_thread_pool", NewThreadPool, METH_VARARGS, NULL},
    {"new_engine", NewEngine, METH_VARARGS, NULL},
    {"with_features", WithFeatures, METH_VARARGS, NULL},
    {"stats", Stats, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
