// These functions make tables, and describe the formats of their rows.
#include "python/native/array.h"
#include "python/native/module.h"

static PyObject* RowSizes(PyObject* Py_UNUSED(module), PyObject* args) {
  int format, dim;
  if (!PyArg_ParseTuple(args, "ii", &format, &dim)) return NULL;
  return Py_BuildValue("ii", tbe_row_bytes(format, dim), tbe_gpu_stride(format, dim));
}

static PyObject* FormatName(PyObject* Py_UNUSED(module), PyObject* args) {
  int format;
  return PyArg_ParseTuple(args, "i", &format) ? Py_BuildValue("z", tbe_format_name(format)) : NULL;
}

static PyObject* FormatNamed(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* name;
  return PyArg_ParseTuple(args, "s", &name) ? PyLong_FromLong(tbe_format_named(name)) : NULL;
}

static PyObject* Quantize(PyObject* Py_UNUSED(module), PyObject* args) {
  const char* name;
  PyObject* capsule;
  tbe_quantization_error error;
  tbe_quantize_options options = {sizeof options, .error = &error};
  Array array;
  if (!PyArg_ParseTuple(args, "sOiii", &name, &capsule, &options.format, &options.method,
                        &options.threads) ||
      !ReadFloats(capsule, name, 2, &array) || !CheckOnHost(&array)) {
    return NULL;
  }
  const tbe_floats floats = {sizeof floats,
                             .data = array.data,
                             .rows = array.rows,
                             .dim = (int32_t)array.columns,
                             .type = array.float_type,
                             .row_stride = array.row_stride};
  tbe_table* table;
  tbe_status status;
  WITHOUT_GIL(status = tbe_table_quantize(name, &floats, &options, &table));
  if (status != TBE_OK) return Raise(status);
  return Py_BuildValue("N(dLd)", TableOrRaise(status, table), error.relative,
                       (long long)error.worst_row, error.worst_row_relative);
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
  return TableOrRaise(status, table);
}

static PyObject* SetKeys(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_table* table;
  PyObject* capsule;
  Array keys;
  if (!PyArg_ParseTuple(args, "O&O", ToTable, &table, &capsule) ||
      !ReadInts(capsule, "keys", 1, &keys) || !CheckOnHost(&keys)) {
    return NULL;
  }
  tbe_status status;
  WITHOUT_GIL(status = tbe_table_set_keys(table, ToIndices(&keys)));
  return NoneOrRaise(status);
}

static PyObject* SetDefaultRow(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_table* table;
  long long row;
  if (!PyArg_ParseTuple(args, "O&L", ToTable, &table, &row)) return NULL;
  return NoneOrRaise(tbe_table_set_default_row(table, row));
}

static PyObject* ShareTable(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_model* model;
  const char* name;
  if (!PyArg_ParseTuple(args, "O&s", ToModel, &model, &name)) return NULL;
  const int32_t index = tbe_model_find(model, name);
  if (index < 0) {
    return PyErr_Format(PyExc_ValueError, "the model has no table %R", PyTuple_GetItem(args, 1));
  }
  tbe_table* table;
  const tbe_status status = tbe_model_share_table(model, index, &table);
  return TableOrRaise(status, table);
}

PyMethodDef table_functions[] = {
    {"row_sizes", RowSizes, METH_VARARGS, NULL},
    {"format_name", FormatName, METH_VARARGS, NULL},
    {"format_named", FormatNamed, METH_VARARGS, NULL},
    {"quantize", Quantize, METH_VARARGS, NULL},
    {"borrow", Borrow, METH_VARARGS, NULL},
    {"set_keys", SetKeys, METH_VARARGS, NULL},
    {"set_default_row", SetDefaultRow, METH_VARARGS, NULL},
    {"share_table", ShareTable, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
