// What the parts of the extension module share. It uses Python's limited API alone, so one build
// serves every later Python. tbe/_native.pyi declares its functions.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "capi/tbe.h"

// Handles travel in capsules of these names.
#define MODEL "tbe.model"
#define ENGINE "tbe.engine"

// Stands for the host where a GPU's number is expected.
enum { kHost = -1 };

// Sets `status` to the result of `call`, made without the GIL.
#define WITHOUT_GIL(status, call)                      \
  do {                                                 \
    PyThreadState* const thread = PyEval_SaveThread(); \
    (status) = (call);                                 \
    PyEval_RestoreThread(thread);                      \
  } while (0)

// Raises this thread's latest failure in the library, and returns NULL.
PyObject* Raise(tbe_status status);

extern PyMethodDef model_functions[];
extern PyMethodDef lookup_functions[];
