// These functions trace an id, list keys, compare models and write counters for Prometheus.
#include "python/native/feature.h"
#include "python/native/module.h"

// A Source is what an inspector is made from, which is either a path or an engine.
typedef struct {
  const char* path;
  tbe_engine* engine;
} Source;

static int ToSource(PyObject* object, Source* source) {
  *source = (Source){0};
  if (PyBytes_Check(object)) return PyArg_Parse(object, "y", &source->path);
  return ToEngine(object, &source->engine);
}

static tbe_status Open(Source source, tbe_inspector** inspector) {
  return source.path != NULL ? tbe_inspector_open(source.path, inspector)
                             : tbe_inspector_of_engine(source.engine, inspector);
}

static PyObject* BytesOf(const void* data, int64_t count, size_t size) {
  return PyByteArray_FromStringAndSize(data, (Py_ssize_t)(count * size));
}

static tbe_status TraceIn(Source source, const tbe_feature_spec* feature, int64_t id,
                          tbe_trace** trace) {
  tbe_inspector* inspector;
  tbe_status status = Open(source, &inspector);
  if (status == TBE_OK) status = tbe_inspector_trace(inspector, feature, id, trace);
  tbe_inspector_free(inspector);
  return status;
}

static PyObject* Trace(PyObject* Py_UNUSED(module), PyObject* args) {
  Source source;
  PyObject* fields;
  long long id;
  if (!PyArg_ParseTuple(args, "O&OL", ToSource, &source, &fields, &id)) return NULL;
  PyObject* features = PyTuple_Pack(1, fields);
  tbe_feature_spec* feature = features != NULL ? ReadFeatures(features) : NULL;
  Py_XDECREF(features);
  if (feature == NULL) return NULL;
  tbe_trace* trace = NULL;
  tbe_status status;
  WITHOUT_GIL(status = TraceIn(source, feature, id, &trace));
  PyMem_Free(feature);
  if (status != TBE_OK) return Raise(status);
  PyObject* result = Py_BuildValue(
      "sLNNNiff", tbe_route_name(trace->route), (long long)trace->table_id,
      IntOrNone(trace->row >= 0, trace->row), BytesOf(trace->values, trace->dim, sizeof(float)),
      BytesOf(trace->packed, trace->packed_bytes, 1), trace->has_scale, trace->scale, trace->bias);
  tbe_trace_free(trace);
  return result;
}

static tbe_status KeysIn(Source source, const char* table, tbe_keys** keys) {
  tbe_inspector* inspector;
  tbe_status status = Open(source, &inspector);
  if (status == TBE_OK) status = tbe_inspector_keys(inspector, table, keys);
  tbe_inspector_free(inspector);
  return status;
}

static PyObject* Keys(PyObject* Py_UNUSED(module), PyObject* args) {
  Source source;
  const char* table;
  if (!PyArg_ParseTuple(args, "O&s", ToSource, &source, &table)) return NULL;
  tbe_keys* list = NULL;
  tbe_status status;
  WITHOUT_GIL(status = KeysIn(source, table, &list));
  if (status != TBE_OK) return Raise(status);
  PyObject* result = BytesOf(NULL, list->count, sizeof(int64_t));
  if (result != NULL) {
    int64_t* keys = (int64_t*)PyByteArray_AsString(result);
    WITHOUT_GIL(for (int64_t i = 0; i < list->count; ++i) keys[i] = list->keys[i].key);
  }
  tbe_keys_free(list);
  return result;
}

static PyObject* DescribeLayout(const tbe_layout* layout) {
  if (layout == NULL) return Py_NewRef(Py_None);
  return Py_BuildValue("LiiiN", (long long)layout->rows, layout->dim, layout->format,
                       layout->remap_kind, IntOrNone(layout->has_default_row, layout->default_row));
}

static PyObject* DescribeTableDiff(const tbe_table_diff* of) {
  _Static_assert(sizeof(long) == sizeof(int64_t), "the counts are passed as longs");
  return Py_BuildValue("ssNN(NlllllddN)NNN", of->name, of->new_name, DescribeLayout(of->before),
                       DescribeLayout(of->after), PyBool_FromLong(of->same), of->common,
                       of->changed, of->added, of->removed, of->not_finite, of->relative_change,
                       of->max_change, PyBool_FromLong(of->default_row_changed),
                       BytesOf(of->changed_ids, of->changed_id_count, sizeof(tbe_changed_id)),
                       BytesOf(of->added_ids, of->added_id_count, sizeof(int64_t)),
                       BytesOf(of->removed_ids, of->removed_id_count, sizeof(int64_t)));
}

static PyObject* DescribeDiff(const tbe_diff* diff) {
  PyObject* tables = PyList_New(diff->table_count);
  for (int i = 0; tables != NULL && i < diff->table_count; ++i) {
    PyObject* table = DescribeTableDiff(diff->tables[i]);
    if (table == NULL || PyList_SetItem(tables, i, table) < 0) Py_CLEAR(tables);
  }
  return Py_BuildValue("NNN", PyBool_FromLong(diff->same), PyBool_FromLong(diff->features_changed),
                       tables);
}

static tbe_status DiffOf(const Source sources[2], const tbe_diff_options* options,
                         tbe_diff** diff) {
  tbe_inspector* inspectors[2] = {NULL, NULL};
  tbe_status status = Open(sources[0], &inspectors[0]);
  if (status == TBE_OK) status = Open(sources[1], &inspectors[1]);
  if (status == TBE_OK) status = tbe_inspector_diff(inspectors[0], inspectors[1], options, diff);
  tbe_inspector_free(inspectors[0]);
  tbe_inspector_free(inspectors[1]);
  return status;
}

static PyObject* Diff(PyObject* Py_UNUSED(module), PyObject* args) {
  Source sources[2];
  PyObject* tables;
  long long max_ids, threads;
  if (!PyArg_ParseTuple(args, "O&O&OLL", ToSource, &sources[0], ToSource, &sources[1], &tables,
                        &max_ids, &threads)) {
    return NULL;
  }
  tbe_diff_options options = {sizeof options, .max_ids = max_ids != 0 ? max_ids : TBE_NO_IDS,
                              .threads = threads};
  if ((options.tables = ReadTuple(tables, sizeof(char*), ReadString)) == NULL) return NULL;
  options.table_count = PyTuple_Size(tables);
  tbe_diff* diff = NULL;
  tbe_status status;
  WITHOUT_GIL(status = DiffOf(sources, &options, &diff));
  PyMem_Free((void*)options.tables);
  PyObject* result = status != TBE_OK ? Raise(status) : DescribeDiff(diff);
  tbe_diff_free(diff);
  return result;
}

static bool ReadLabel(PyObject* pair, void* element) {
  tbe_label* label = element;
  return PyArg_ParseTuple(pair, "ss", &label->name, &label->value);
}

static bool ReadLabeledEngine(PyObject* pair, tbe_labeled_engine* labeled) {
  tbe_engine* engine;
  PyObject* labels;
  if (!PyArg_ParseTuple(pair, "O&O!", ToEngine, &engine, &PyTuple_Type, &labels)) return false;
  *labeled =
      (tbe_labeled_engine){sizeof *labeled, engine, ReadTuple(labels, sizeof(tbe_label), ReadLabel),
                           PyTuple_Size(labels)};
  return labeled->labels != NULL;
}

static PyObject* PrometheusPage(PyObject* Py_UNUSED(module), PyObject* pairs) {
  const int32_t count = (int32_t)PyTuple_Size(pairs);
  tbe_labeled_engine* engines = PyMem_Calloc(count, sizeof *engines);
  if (engines == NULL) return PyErr_NoMemory();
  int32_t read = 0;
  while (read < count && ReadLabeledEngine(PyTuple_GetItem(pairs, read), &engines[read])) ++read;
  PyObject* result = NULL;
  if (read == count) {
    char* page;
    size_t size;
    tbe_status status;
    WITHOUT_GIL(status = tbe_prometheus_page(engines, count, &page, &size));
    result = status != TBE_OK ? Raise(status) : PyUnicode_FromStringAndSize(page, (Py_ssize_t)size);
    tbe_prometheus_page_free(page);
  }
  for (int i = 0; i < read; ++i) PyMem_Free((void*)engines[i].labels);
  PyMem_Free(engines);
  return result;
}

static PyObject* LibraryVersion(PyObject* Py_UNUSED(module), PyObject* Py_UNUSED(args)) {
  return PyUnicode_FromString(tbe_library_version());
}

PyMethodDef inspect_functions[] = {
    {"trace", Trace, METH_VARARGS, NULL},
    {"keys", Keys, METH_VARARGS, NULL},
    {"diff", Diff, METH_VARARGS, NULL},
    {"prometheus_page", PrometheusPage, METH_VARARGS, NULL},
    {"library_version", LibraryVersion, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
