#include "python/native/module.h"

PyObject* Raise(tbe_status status) {
  // Copied first, as Python code may call the library again.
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

PyMODINIT_FUNC PyInit__native(void) {
  static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "tbe._native",
                                   .m_methods = model_functions};
  PyObject* module = PyModule_Create(&definition);
  if (module != NULL && PyModule_AddFunctions(module, lookup_functions) < 0) Py_CLEAR(module);
  return module;
}
