// What the parts of the extension module share. It uses Python's limited API alone, so one build
// serves every later Python. tbe/_native.pyi declares its functions.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "tbe/capi/tbe.h"

// Handles travel in capsules of these names.
#define TABLE "tbe.table"
#define MODEL "tbe.model"
#define ENGINE "tbe.engine"

// Stands for the host where a GPU's number is expected.
enum { kHost = -1 };

// Runs `statement` without the GIL. That is for long calls, and for any that may wait for a lock of
// the library, whose holder may be waiting for a Python thread to end a replay.
#define WITHOUT_GIL(statement)                         \
  do {                                                 \
    PyThreadState* const thread = PyEval_SaveThread(); \
    statement;                                         \
    PyEval_RestoreThread(thread);                      \
  } while (0)

// For a call that takes the locks of `engine` briefly. On the CPU it keeps the GIL, so that no fork
// falls inside it and leaves the child those locks held. On a GPU it may have to wait.
#define SHORT_CALL(engine, statement)      \
  do {                                     \
    if (tbe_engine_gpu(engine) == kHost) { \
      statement;                           \
    } else {                               \
      WITHOUT_GIL(statement);              \
    }                                      \
  } while (0)

// Raises this thread's latest failure in the library, and returns NULL.
PyObject* Raise(tbe_status status);

PyObject* NoneOrRaise(tbe_status status);
PyObject* VersionOrRaise(tbe_status status, int64_t version);

// Capsules that own the handle which a call has made, or else that call's failure.
PyObject* TableOrRaise(tbe_status status, tbe_table* table);
PyObject* ModelOrRaise(tbe_status status, tbe_model* model);
PyObject* EngineOrRaise(tbe_status status, tbe_engine* engine);

// Converters for PyArg_ParseTuple.
int ToTable(PyObject* capsule, tbe_table** table);
int ToModel(PyObject* capsule, tbe_model** model);
int ToEngine(PyObject* capsule, tbe_engine** engine);

// An array, for PyMem_Free, with an element of `size` bytes for each item of `tuple`. `read` fills
// one, which starts as zeros. Either returns false or NULL with an exception set.
void* ReadTuple(PyObject* tuple, size_t size, bool (*read)(PyObject* item, void* element));

// For ReadTuple: the element is a tbe_context*.
bool ReadContext(PyObject* capsule, void* context);

extern PyMethodDef table_functions[];
extern PyMethodDef model_functions[];
extern PyMethodDef engine_functions[];
extern PyMethodDef refresh_functions[];
extern PyMethodDef lookup_functions[];
extern PyMethodDef replay_functions[];
extern PyMethodDef cancel_functions[];
