#include "python/native/module.h"

PyObject* Raise(tbe_status status) {
  // The message is copied first, because Python code may call the library again.
  PyObject* message = PyBytes_FromString(tbe_last_error());
  PyObject* errors = message != NULL ? PyImport_ImportModule("tbe._errors") : NULL;
  PyObject* error =
      errors != NULL ? PyObject_CallMethod(errors, "from_status", "iO", status, message) : NULL;
  if (error != NULL) PyErr_SetObject((PyObject*)Py_TYPE(error), error);
  Py_XDECREF(error);
  Py_XDECREF(errors);
  Py_XDECREF(message);
  return NULL;
}

PyObject* NoneOrRaise(tbe_status status) {
  return status != TBE_OK ? Raise(status) : Py_NewRef(Py_None);
}

PyObject* VersionOrRaise(tbe_status status, int64_t version) {
  return status != TBE_OK ? Raise(status) : PyLong_FromLongLong(version);
}

PyObject* IntOrNone(bool has_value, int64_t value) {
  return has_value ? PyLong_FromLongLong(value) : Py_NewRef(Py_None);
}

#define DEFINE_HANDLE(Name, type, capsule_name)                             \
  static void Free##Name(PyObject* capsule) {                               \
    type* handle = PyCapsule_GetPointer(capsule, capsule_name);             \
    WITHOUT_GIL(type##_free(handle));                                       \
  }                                                                         \
  PyObject* Name##OrRaise(tbe_status status, type* handle) {                \
    if (status != TBE_OK) return Raise(status);                             \
    PyObject* capsule = PyCapsule_New(handle, capsule_name, Free##Name);    \
    if (capsule == NULL) WITHOUT_GIL(type##_free(handle));                  \
    return capsule;                                                         \
  }                                                                         \
  int To##Name(PyObject* capsule, type** handle) {                          \
    return (*handle = PyCapsule_GetPointer(capsule, capsule_name)) != NULL; \
  }

DEFINE_HANDLE(Table, tbe_table, TABLE)
DEFINE_HANDLE(Model, tbe_model, MODEL)
DEFINE_HANDLE(Engine, tbe_engine, ENGINE)
DEFINE_HANDLE(Replay, tbe_replay, REPLAY)
DEFINE_HANDLE(Ticket, tbe_ticket, "tbe.ticket")
DEFINE_HANDLE(Pause, tbe_pause, "tbe.pause")

void* ReadTuple(PyObject* tuple, size_t size, bool (*read)(PyObject* item, void* element)) {
  const Py_ssize_t count = PyTuple_Size(tuple);
  if (count < 0) return NULL;
  char* array = PyMem_Calloc(count, size);
  if (array == NULL) return PyErr_NoMemory();
  for (Py_ssize_t i = 0; i < count; ++i) {
    if (!read(PyTuple_GetItem(tuple, i), array + i * size)) {
      PyMem_Free(array);
      return NULL;
    }
  }
  return array;
}

bool ReadString(PyObject* item, void* string) { return PyArg_Parse(item, "s", string); }

static bool ReadEntry(PyObject* pair, void* element) {
  tbe_metadata_entry* entry = element;
  return PyArg_ParseTuple(pair, "ss", &entry->key, &entry->value);
}

tbe_metadata_entry* ReadMetadata(PyObject* pairs) {
  return ReadTuple(pairs, sizeof(tbe_metadata_entry), ReadEntry);
}

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tbe._native"};
  PyMethodDef* const parts[] = {table_functions,   model_functions,   engine_functions,
                                refresh_functions, lookup_functions,  inspect_functions,
                                cancel_functions,  convert_functions, ticket_functions};
  PyObject* module = PyModule_Create(&definition);
  for (size_t i = 0; module != NULL && i < Py_ARRAY_LENGTH(parts); ++i) {
    if (PyModule_AddFunctions(module, parts[i]) < 0) Py_CLEAR(module);
  }
  return module;
}
