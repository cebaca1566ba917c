// The extension module converts Python's arguments and calls the C interface. This file has what
// its parts share. It uses only Python's limited API, so one build serves every later Python.
// tbe/_native.pyi declares its functions.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#include "tbe/capi/tbe.h"

// Handles travel in capsules of these names.
#define TABLE "tbe.table"
#define MODEL "tbe.model"
#define ENGINE "tbe.engine"
#define REPLAY "tbe.replay"

// This stands for the host where a GPU's number is expected.
enum { kHost = -1 };

// Runs `statement` without the GIL. Every call that may take long or may wait for a lock of the
// library needs this, because the lock's holder may be waiting for a Python thread to end a replay.
#define WITHOUT_GIL(statement)                         \
  do {                                                 \
    PyThreadState* const thread = PyEval_SaveThread(); \
    statement;                                         \
    PyEval_RestoreThread(thread);                      \
  } while (0)

// Raises this thread's latest failure in the library, and returns NULL.
PyObject* Raise(tbe_status status);

PyObject* NoneOrRaise(tbe_status status);
PyObject* VersionOrRaise(tbe_status status, int64_t version);

// Returns `value` as an int if `has_value` is true, and otherwise None.
PyObject* IntOrNone(bool has_value, int64_t value);

// These return a capsule that owns the handle which a call has made, or raise that call's failure.
PyObject* TableOrRaise(tbe_status status, tbe_table* table);
PyObject* ModelOrRaise(tbe_status status, tbe_model* model);
PyObject* EngineOrRaise(tbe_status status, tbe_engine* engine);
PyObject* ReplayOrRaise(tbe_status status, tbe_replay* replay);
PyObject* TicketOrRaise(tbe_status status, tbe_ticket* ticket);
PyObject* PauseOrRaise(tbe_status status, tbe_pause* pause);

// These are converters for PyArg_ParseTuple.
int ToTable(PyObject* capsule, tbe_table** table);
int ToModel(PyObject* capsule, tbe_model** model);
int ToEngine(PyObject* capsule, tbe_engine** engine);
int ToReplay(PyObject* capsule, tbe_replay** replay);
int ToTicket(PyObject* capsule, tbe_ticket** ticket);

// Returns an array, to be freed by PyMem_Free, with an element of `size` bytes for each item of
// `tuple`. `read` fills one, which starts as zeros. Either returns false or NULL with an exception
// set.
void* ReadTuple(PyObject* tuple, size_t size, bool (*read)(PyObject* item, void* element));

// This is a `read` for a tuple of strings. The result points into the items.
bool ReadString(PyObject* item, void* string);

// Reads a tuple of pairs of a key and a value, as ReadTuple does.
tbe_metadata_entry* ReadMetadata(PyObject* pairs);

extern PyMethodDef table_functions[];
extern PyMethodDef model_functions[];
extern PyMethodDef engine_functions[];
extern PyMethodDef refresh_functions[];
extern PyMethodDef lookup_functions[];
extern PyMethodDef ticket_functions[];
extern PyMethodDef cancel_functions[];
extern PyMethodDef convert_functions[];
extern PyMethodDef inspect_functions[];
