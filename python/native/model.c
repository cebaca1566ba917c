// Tables, models and engines.
#include "python/native/array.h"
#include "python/native/module.h"

#define TABLE "tbe.table"
#define THREAD_POOL "tbe.thread_pool"

static void FreeTable(PyObject* capsule) { tbe_table_free(PyCapsule_GetPointer(capsule, TABLE)); }
static void FreeModel(PyObject* capsule) { tbe_model_free(PyCapsule_GetPointer(capsule, MODEL)); }
static void FreeEngine(PyObject* capsule) {
  tbe_engine_free(PyCapsule_GetPointer(capsule, ENGINE));
}

// A converter for PyArg_ParseTuple.
static int ToModel(PyObject* capsule, tbe_model** model) {
  *model = PyCapsule_GetPointer(capsule, MODEL);
  return *model != NULL;
}

static PyObject* RowBytes(PyObject* Py_UNUSED(module), PyObject* args) {
  int format, dim;
  if (!PyArg_ParseTuple(args, "ii", &format, &dim)) return NULL;
  return PyLong_FromLong(tbe_row_bytes(format, dim));
}

static PyObject* Quantize(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* name;
  PyObject* capsule;
  tbe_quantize_options options = {.struct_size = sizeof options};
  Array array;
  if (!PyArg_ParseTuple(args, "sOiii", &name, &capsule, &options.format, &options.method,
                        &options.threads) ||
      !ReadFloats(capsule, name, 2, &array)) {
    return NULL;
  }
  if (array.gpu != kHost || array.columns > INT32_MAX) {
    return PyErr_Format(PyExc_ValueError, "`%s` is on a GPU, or far too wide", name);
  }
  const tbe_floats floats = {sizeof floats,
                             .data = array.data,
                             .rows = array.rows,
                             .dim = (int32_t)array.columns,
                             .type = array.float_type,
                             .row_stride = array.row_stride};
  tbe_table* table;
  tbe_status status;
  WITHOUT_GIL(status, tbe_table_quantize(name, &floats, &options, &table));
  return status != TBE_OK ? Raise(status) : PyCapsule_New(table, TABLE, FreeTable);
}

static PyObject* Borrow(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* name;
  unsigned long long address;
  long long rows;
  tbe_layout layout = {.struct_size = sizeof layout};
  if (!PyArg_ParseTuple(args, "sKLiiii", &name, &address, &rows, &layout.dim, &layout.stride,
                        &layout.format, &layout.gpu)) {
    return NULL;
  }
  layout.data = (const void*)(uintptr_t)address;
  layout.rows = rows;
  layout.on_gpu = layout.gpu != kHost;
  tbe_table* table;
  const tbe_status status = tbe_table_borrow(name, &layout, &table);
  return status != TBE_OK ? Raise(status) : PyCapsule_New(table, TABLE, FreeTable);
}

static PyObject* NewModel(PyObject* Py_UNUSED(module), PyObject* capsules) {
  const Py_ssize_t count = PyTuple_Size(capsules);
  tbe_table** tables = PyMem_New(tbe_table*, count);
  if (tables == NULL) return PyErr_NoMemory();
  Py_ssize_t read = 0;
  while (read < count &&
         (tables[read] = PyCapsule_GetPointer(PyTuple_GetItem(capsules, read), TABLE)) != NULL) {
    ++read;
  }
  tbe_model* model = NULL;
  const tbe_status status = read < count ? TBE_OK : tbe_model_create(tables, count, &model);
  PyMem_Free((void*)tables);
  if (status != TBE_OK) return Raise(status);
  return model != NULL ? PyCapsule_New(model, MODEL, FreeModel) : NULL;
}

static PyObject* Load(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* path;
  tbe_load_options options = {.struct_size = sizeof options};
  if (!PyArg_ParseTuple(args, "yppi", &path, &options.skip_verify, &options.map,
                        &options.threads)) {
    return NULL;
  }
  tbe_model* model;
  tbe_status status;
  WITHOUT_GIL(status, tbe_model_load(path, &options, &model));
  return status != TBE_OK ? Raise(status) : PyCapsule_New(model, MODEL, FreeModel);
}

static PyObject* Save(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model* model;
  const char* path;
  if (!PyArg_ParseTuple(args, "O&y", ToModel, &model, &path)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status, tbe_model_save(model, path));
  return status != TBE_OK ? Raise(status) : Py_NewRef(Py_None);
}

static PyObject* Upload(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model *model, *uploaded;
  int gpu;
  if (!PyArg_ParseTuple(args, "O&i", ToModel, &model, &gpu)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status, tbe_model_upload(model, gpu, NULL, &uploaded));
  return status != TBE_OK ? Raise(status) : PyCapsule_New(uploaded, MODEL, FreeModel);
}

static PyObject* DescribeTable(const tbe_model* model, int index) {
  const char* name;
  tbe_layout layout = {.struct_size = sizeof layout};
  const tbe_status status = tbe_model_table(model, index, &name, &layout);
  if (status != TBE_OK) return Raise(status);
  return Py_BuildValue("sNLiiiN", name, PyLong_FromVoidPtr((void*)layout.data),
                       (long long)layout.rows, layout.dim, layout.stride, layout.format,
                       PyBool_FromLong(layout.remap_kind != TBE_REMAP_NONE));
}

static PyObject* DescribeTables(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_model* model;
  if (!ToModel(capsule, &model)) return NULL;
  PyObject* tables = PyList_New(tbe_model_table_count(model));
  for (int i = 0; tables != NULL && i < tbe_model_table_count(model); ++i) {
    PyObject* table = DescribeTable(model, i);
    if (table == NULL || PyList_SetItem(tables, i, table) < 0) Py_CLEAR(tables);
  }
  return tables;
}

// It is never freed: its engines do not own it, and a forked child could not join its threads.
static PyObject* NewThreadPool(PyObject* Py_UNUSED(module), PyObject* args) {
  int threads;
  if (!PyArg_ParseTuple(args, "i", &threads)) return NULL;
  tbe_thread_pool* pool;
  const tbe_status status = tbe_thread_pool_create(threads, &pool);
  return status != TBE_OK ? Raise(status) : PyCapsule_New(pool, THREAD_POOL, NULL);
}

static PyObject* NewEngine(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model* model;
  const char* device;
  PyObject *pairs, *pool;
  if (!PyArg_ParseTuple(args, "O&sO!O", ToModel, &model, &device, &PyTuple_Type, &pairs, &pool)) {
    return NULL;
  }
  tbe_engine_options options = {.struct_size = sizeof options};
  if (pool != Py_None) {
    const tbe_thread_pool* threads = PyCapsule_GetPointer(pool, THREAD_POOL);
    if (threads == NULL) return NULL;
    options.executor = tbe_thread_pool_executor(threads);
  }
  const Py_ssize_t count = PyTuple_Size(pairs);
  tbe_feature* features = PyMem_New(tbe_feature, count);
  if (features == NULL) return PyErr_NoMemory();
  Py_ssize_t read = 0;
  while (read < count && PyArg_ParseTuple(PyTuple_GetItem(pairs, read), "si", &features[read].table,
                                          &features[read].pooling)) {
    ++read;
  }
  options.features = features;
  options.feature_count = (int32_t)count;
  tbe_engine* engine = NULL;
  tbe_status status = TBE_OK;
  if (read == count) WITHOUT_GIL(status, tbe_engine_create(model, device, &options, &engine));
  PyMem_Free(features);
  if (status != TBE_OK) return Raise(status);
  return engine != NULL ? PyCapsule_New(engine, ENGINE, FreeEngine) : NULL;
}

PyMethodDef model_functions[] = {
    {"row_bytes", RowBytes, METH_VARARGS, NULL},
    {"quantize", Quantize, METH_VARARGS, NULL},
    {"borrow", Borrow, METH_VARARGS, NULL},
    {"new_model", NewModel, METH_VARARGS, NULL},
    {"load", Load, METH_VARARGS, NULL},
    {"save", Save, METH_VARARGS, NULL},
    {"upload", Upload, METH_VARARGS, NULL},
    {"describe_tables", DescribeTables, METH_O, NULL},
    {"new_thread_pool", NewThreadPool, METH_VARARGS, NULL},
    {"new_engine", NewEngine, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
