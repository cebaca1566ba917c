// This function converts a checkpoint into a model file.
#include "python/native/feature.h"
#include "python/native/module.h"

// A Call has what the library's callbacks need. They all run on the thread that calls the library.
typedef struct {
  PyObject* select;
  PyObject* tables;
  PyObject* left_out;
  PyObject* notes;
} Call;

// A callback cannot fail, so it leaves its exception set, and Convert raises that afterwards.
static int32_t Select(void* user, const char* key) {
  const PyGILState_STATE gil = PyGILState_Ensure();
  PyObject* found =
      PyErr_Occurred() ? NULL : PyObject_CallFunction(((Call*)user)->select, "s", key);
  const bool is_selected = found != NULL && found != Py_None;
  Py_XDECREF(found);
  PyGILState_Release(gil);
  return is_selected;
}

// Appends what Py_BuildValue makes of `format` and the arguments after it.
static void Append(PyObject* list, const char* format, ...) {
  const PyGILState_STATE gil = PyGILState_Ensure();
  va_list arguments;
  va_start(arguments, format);
  PyObject* item = PyErr_Occurred() ? NULL : Py_VaBuildValue(format, arguments);
  va_end(arguments);
  if (item != NULL) PyList_Append(list, item);
  Py_XDECREF(item);
  PyGILState_Release(gil);
}

static void Described(void* user, const tbe_converted_table* table) {
  Append(((Call*)user)->tables, "ssLLii(dLd)d", table->name, table->key, (long long)table->parts,
         (long long)table->rows, table->dim, table->format, table->error.relative,
         (long long)table->error.worst_row, table->error.worst_row_relative,
         table->requested_error);
}

static void LeftOut(void* user, const char* key, const char* reason) {
  Append(((Call*)user)->left_out, "ss", key, reason);
}

static void Note(void* user, const char* text) { Append(((Call*)user)->notes, "s", text); }

static int ToPath(PyObject* bytes, const char** path) {
  return bytes == Py_None || PyArg_Parse(bytes, "y", path);
}

static bool ReadSetting(PyObject* fields, void* element) {
  tbe_table_setting* setting = element;
  return PyArg_ParseTuple(fields, "sii", &setting->table, &setting->format, &setting->dim);
}

static bool ReadDefaultRow(PyObject* fields, void* element) {
  tbe_default_row* row = element;
  return PyArg_ParseTuple(fields, "sl", &row->table, &row->row);
}

static bool ReadRename(PyObject* fields, void* element) {
  tbe_rename* rename = element;
  return PyArg_ParseTuple(fields, "ss", &rename->from, &rename->to);
}

// A shape or an index travels as the bytes of its int64 values.
static bool ReadPart(PyObject* fields, void* element) {
  tbe_tensor_part* part = element;
  Py_ssize_t size;
  return PyArg_ParseTuple(fields, "y#y#yl", &part->begin, &size, &part->shape, &size, &part->path,
                          &part->file_offset);
}

static bool ReadTensor(PyObject* fields, void* element) {
  tbe_listed_tensor* tensor = element;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(fields, "ssy#l", &tensor->key, &tensor->dtype, &tensor->shape, &size,
                        &tensor->part_count)) {
    return false;
  }
  tensor->struct_size = sizeof *tensor;
  tensor->rank = size / (Py_ssize_t)sizeof(int64_t);
  return true;
}

static PyObject* Run(const char* input, const char* output, tbe_convert_options options,
                     PyObject* select) {
  Call call = {select, PyList_New(0), PyList_New(0), PyList_New(0)};
  tbe_convert_summary summary = {.struct_size = sizeof summary};
  options.user = &call;
  options.select = select != Py_None ? Select : NULL;
  options.described = Described;
  options.left_out = LeftOut;
  options.note = Note;
  options.summary = &summary;
  tbe_status status = TBE_OK;
  if (!PyErr_Occurred()) WITHOUT_GIL(status = tbe_convert_checkpoint(input, output, &options));
  PyObject* result = NULL;
  if (!PyErr_Occurred()) {
    result = status != TBE_OK
                 ? Raise(status)
                 : Py_BuildValue("OOOLL", call.tables, call.left_out, call.notes,
                                 (long long)summary.shards, (long long)summary.file_bytes);
  }
  Py_XDECREF(call.tables);
  Py_XDECREF(call.left_out);
  Py_XDECREF(call.notes);
  return result;
}

static PyObject* Convert(PyObject* Py_UNUSED(module), PyObject* args, PyObject* keywords) {
  static char* names[] = {"input",       "output",
                          "producer",    "format",
                          "dim",         "method",
                          "threads",     "force",
                          "short_names", "managed_collisions",
                          "shards",      "budget",
                          "requests",    "remaps",
                          "select",      "settings",
                          "features",    "default_rows",
                          "renames",     "metadata",
                          "tensors",     "parts",
                          NULL};
  tbe_convert_options options = {.struct_size = sizeof options};
  const char *input, *output;
  int force;
  PyObject *select, *settings, *features, *default_rows, *renames, *metadata, *tensors, *parts;
  if (!PyArg_ParseTupleAndKeywords(
          args, keywords, "yyiiiiipppllO&O&OOOOOOOO", names, &input, &output, &options.from,
          &options.format, &options.dim, &options.method, &options.threads, &force,
          &options.short_names, &options.managed_collisions, &options.shards, &options.budget,
          ToPath, &options.requests, ToPath, &options.remaps, &select, &settings, &features,
          &default_rows, &renames, &metadata, &tensors, &parts)) {
    return NULL;
  }
  options.force = force;
  tbe_listed_tensor* listed = NULL;
  tbe_tensor_part* all_parts = NULL;
  PyObject* result = NULL;
  if ((options.settings = ReadTuple(settings, sizeof *options.settings, ReadSetting)) &&
      (options.features = ReadFeatures(features)) &&
      (options.default_rows = ReadTuple(default_rows, sizeof(tbe_default_row), ReadDefaultRow)) &&
      (options.renames = ReadTuple(renames, sizeof *options.renames, ReadRename)) &&
      (options.metadata = ReadMetadata(metadata)) &&
      (listed = ReadTuple(tensors, sizeof *listed, ReadTensor)) &&
      (all_parts = ReadTuple(parts, sizeof *all_parts, ReadPart))) {
    options.setting_count = (int32_t)PyTuple_Size(settings);
    options.feature_count = PyTuple_Size(features);
    options.default_row_count = PyTuple_Size(default_rows);
    options.rename_count = PyTuple_Size(renames);
    options.metadata_count = PyTuple_Size(metadata);
    options.tensor_count = PyTuple_Size(tensors);
    options.tensors = listed;
    for (int64_t i = 0, first = 0; i < options.tensor_count; first += listed[i++].part_count) {
      listed[i].parts = all_parts + first;
    }
    result = Run(input, output, options, select);
  }
  const void* const arrays[] = {options.settings, options.features, options.default_rows,
                                options.renames,  options.metadata, listed,
                                all_parts};
  for (size_t i = 0; i < Py_ARRAY_LENGTH(arrays); ++i) PyMem_Free((void*)arrays[i]);
  return result;
}

PyMethodDef convert_functions[] = {
    {"convert", (PyCFunction)(void (*)(void))Convert, METH_VARARGS | METH_KEYWORDS, NULL},
    {NULL, NULL, 0, NULL},
};
