// This function lets one thread cancel the long calls of another.
#include "python/native/module.h"

typedef struct {
  Py_buffer flag;
  PyObject* function;
  PyObject* result;
} Cancellable;

// The library calls this from its own threads, without the GIL.
static int32_t IsCancelled(void* user) {
  const Cancellable* call = user;
  return __atomic_load_n((const char*)call->flag.buf, __ATOMIC_RELAXED);
}

static tbe_status CallFunction(void* user) {
  Cancellable* call = user;
  call->result = PyObject_CallNoArgs(call->function);
  return TBE_OK;
}

static PyObject* WithCancellation(PyObject* Py_UNUSED(module), PyObject* args) {
  Cancellable call = {0};
  if (!PyArg_ParseTuple(args, "w*O", &call.flag, &call.function)) return NULL;
  const tbe_status status = tbe_with_cancellation(IsCancelled, CallFunction, &call);
  PyBuffer_Release(&call.flag);
  return status != TBE_OK ? Raise(status) : call.result;
}

PyMethodDef cancel_functions[] = {
    {"with_cancellation", WithCancellation, METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};
