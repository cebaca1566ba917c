// These functions make, load and describe models.
#include "python/native/feature.h"
#include "python/native/module.h"

static bool ReadTable(PyObject* capsule, void* table) { return ToTable(capsule, table); }

static PyObject* NewModel(PyObject* Py_UNUSED(module), PyObject* capsules) {
  tbe_table** tables = ReadTuple(capsules, sizeof(tbe_table*), ReadTable);
  if (tables == NULL) return NULL;
  tbe_model* model;
  const int32_t count = (int32_t)PyTuple_Size(capsules);
  tbe_status status;
  WITHOUT_GIL(status = tbe_model_create(tables, count, &model));  // It reads borrowed rows.
  PyMem_Free((void*)tables);
  return ModelOrRaise(status, model);
}

static PyObject* ModelWithTables(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model *model, *result;
  PyObject* capsules;
  if (!PyArg_ParseTuple(args, "O&O", ToModel, &model, &capsules)) return NULL;
  tbe_table** tables = ReadTuple(capsules, sizeof(tbe_table*), ReadTable);
  if (tables == NULL) return NULL;
  const int32_t count = (int32_t)PyTuple_Size(capsules);
  tbe_status status;
  WITHOUT_GIL(status = tbe_model_with_tables(model, tables, count, &result));
  PyMem_Free((void*)tables);
  return ModelOrRaise(status, result);
}

static PyObject* ModelWithFeatures(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model *model, *result;
  PyObject* tuple;
  if (!PyArg_ParseTuple(args, "O&O", ToModel, &model, &tuple)) return NULL;
  tbe_feature_spec* features = ReadFeatures(tuple);
  if (features == NULL) return NULL;
  const int32_t count = (int32_t)PyTuple_Size(tuple);
  const tbe_status status = tbe_model_with_features(model, features, count, &result);
  PyMem_Free(features);
  return ModelOrRaise(status, result);
}

static PyObject* ModelWithMetadata(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model *model, *result;
  PyObject* pairs;
  if (!PyArg_ParseTuple(args, "O&O", ToModel, &model, &pairs)) return NULL;
  tbe_metadata_entry* entries = ReadMetadata(pairs);
  if (entries == NULL) return NULL;
  const int32_t count = (int32_t)PyTuple_Size(pairs);
  const tbe_status status = tbe_model_with_metadata(model, entries, count, &result);
  PyMem_Free(entries);
  return ModelOrRaise(status, result);
}

static PyObject* Load(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* path;
  long long deadline_ms, cache_bytes;
  tbe_load_options options = {.struct_size = sizeof options};
  if (!PyArg_ParseTuple(args, "yppiLL", &path, &options.skip_verify, &options.map, &options.threads,
                        &deadline_ms, &cache_bytes)) {
    return NULL;
  }
  options.stream = !options.map;
  options.remote_deadline_ms = deadline_ms;
  options.remote_cache_bytes = cache_bytes != 0 ? cache_bytes : TBE_NO_CACHE;
  tbe_model* model;
  tbe_status status;
  WITHOUT_GIL(status = tbe_model_load(path, &options, &model));
  return ModelOrRaise(status, model);
}

static PyObject* DescribeTable(const tbe_model* model, int index) {
  const char* name;
  tbe_layout layout = {.struct_size = sizeof layout};
  const tbe_status status = tbe_model_table(model, index, &name, &layout);
  if (status != TBE_OK) return Raise(status);
  return Py_BuildValue("sNLiiiiNNL", name,
                       PyLong_FromVoidPtr(layout.on_gpu ? NULL : (void*)layout.data),
                       (long long)layout.rows, layout.dim, layout.stride, layout.format,
                       layout.remap_kind, IntOrNone(layout.has_default_row, layout.default_row),
                       PyLong_FromVoidPtr(layout.on_gpu ? NULL : (void*)layout.remap_data),
                       (long long)layout.remap_size);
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

static PyObject* StoredFeatures(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_model* model;
  if (!ToModel(capsule, &model)) return NULL;
  PyObject* features = PyList_New(tbe_model_feature_count(model));
  for (int i = 0; features != NULL && i < tbe_model_feature_count(model); ++i) {
    tbe_feature_spec stored = {.struct_size = sizeof stored};
    const tbe_status status = tbe_model_feature(model, i, &stored);
    PyObject* feature = status != TBE_OK ? Raise(status) : DescribeFeature(&stored);
    if (feature == NULL || PyList_SetItem(features, i, feature) < 0) Py_CLEAR(features);
  }
  return features;
}

static PyObject* StoredMetadata(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_model* model;
  if (!ToModel(capsule, &model)) return NULL;
  PyObject* pairs = PyList_New(tbe_model_metadata_count(model));
  for (int i = 0; pairs != NULL && i < tbe_model_metadata_count(model); ++i) {
    tbe_metadata_entry entry;
    const tbe_status status = tbe_model_metadata(model, i, &entry);
    PyObject* pair = status != TBE_OK ? Raise(status) : Py_BuildValue("ss", entry.key, entry.value);
    if (pair == NULL || PyList_SetItem(pairs, i, pair) < 0) Py_CLEAR(pairs);
  }
  return pairs;
}

static PyObject* MatchNames(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model* model;
  PyObject* tuple;
  if (!PyArg_ParseTuple(args, "O&O", ToModel, &model, &tuple)) return NULL;
  const char** names = ReadTuple(tuple, sizeof(char*), ReadString);
  if (names == NULL) return NULL;
  const int32_t count = (int32_t)PyTuple_Size(tuple);
  PyObject* indices = PyBytes_FromStringAndSize(NULL, count * (Py_ssize_t)sizeof(int32_t));
  const tbe_status status =
      indices != NULL ? tbe_model_match(model, names, count, (int32_t*)PyBytes_AsString(indices))
                      : TBE_OK;
  PyMem_Free((void*)names);
  if (status == TBE_OK) return indices;
  Py_DECREF(indices);
  return Raise(status);
}

static PyObject* CheckDefaultOrder(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_model* model;
  return ToModel(capsule, &model) ? NoneOrRaise(tbe_model_check_default_order(model)) : NULL;
}

PyMethodDef model_functions[] = {
    {"new_model", NewModel, METH_VARARGS, NULL},
    {"model_with_tables", ModelWithTables, METH_VARARGS, NULL},
    {"model_with_features", ModelWithFeatures, METH_VARARGS, NULL},
    {"model_with_metadata", ModelWithMetadata, METH_VARARGS, NULL},
    {"load", Load, METH_VARARGS, NULL},
    {"describe_tables", DescribeTables, METH_O, NULL},
    {"stored_features", StoredFeatures, METH_O, NULL},
    {"stored_metadata", StoredMetadata, METH_O, NULL},
    {"match_names", MatchNames, METH_VARARGS, NULL},
    {"check_default_order", CheckDefaultOrder, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
