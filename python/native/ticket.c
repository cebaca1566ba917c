// These functions start lookups early, and finish them.
#include "python/native/request.h"

// This is a converter for PyArg_ParseTuple. The request points into the tuple's capsules.
static int ToHostRequest(PyObject* tuple, tbe_request* request) {
  PyObject *capsules[4], *more[3];
  int indices_are_capacity;
  Array arrays[kArrays] = {0};
  if (!PyArg_ParseTuple(tuple, "OOOOOOOp", &capsules[kIndices], &capsules[kOffsets],
                        &capsules[kLengths], &capsules[kWeights], &more[0], &more[1], &more[2],
                        &indices_are_capacity) ||
      !ReadRequest(capsules, more, arrays, request)) {
    return false;
  }
  request->indices_are_capacity = indices_are_capacity;
  for (const Array* array = arrays; array != arrays + kArrays; ++array) {
    if (array->name == NULL || array->gpu == kHost) continue;
    return Refuse(PyExc_ValueError, array->name, "be on the host for a prefetch");
  }
  return true;
}

static PyObject* Prefetch(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_engine* engine;
  tbe_request request;
  int pooled, skip_bad_ids, type;
  if (!PyArg_ParseTuple(args, "O&O&ppi", ToEngine, &engine, ToHostRequest, &request, &pooled,
                        &skip_bad_ids, &type)) {
    return NULL;
  }
  const tbe_prefetch_options options = {sizeof options, !pooled, skip_bad_ids, type};
  tbe_ticket* ticket;
  tbe_status status;
  WITHOUT_GIL(status = tbe_engine_prefetch(engine, &request, &options, &ticket));
  return TicketOrRaise(status, ticket);
}

static PyObject* Restart(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_ticket* ticket;
  tbe_request request;
  if (!PyArg_ParseTuple(args, "O&O&", ToTicket, &ticket, ToHostRequest, &request)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = tbe_ticket_restart(ticket, &request));
  return NoneOrRaise(status);
}

static PyObject* ClearTicket(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_ticket* ticket;
  if (!ToTicket(capsule, &ticket)) return NULL;
  tbe_status status;
  WITHOUT_GIL(status = tbe_ticket_restart(ticket, NULL));
  return NoneOrRaise(status);
}

static PyObject* Finish(PyObject* Py_UNUSED(module), PyObject* args) {
  tbe_ticket* ticket;
  PyObject* capsule;
  unsigned long stream;
  int gpu, wait, wants_version;
  const Array on_host[kArrays] = {[kIndices] = {.gpu = kHost}};
  Array to;
  if (!PyArg_ParseTuple(args, "O&iOkpp", ToTicket, &ticket, &gpu, &capsule, &stream, &wait,
                        &wants_version) ||
      !ReadOutput(capsule, &to) || !CheckDevices(on_host, &to, gpu)) {
    return NULL;
  }
  int64_t version = 0;
  const tbe_output out = ToOutput(&to);
  const tbe_finish_options options = {sizeof options, wants_version ? &version : NULL,
                                      to.gpu != kHost, (tbe_stream)stream, !wait};
  tbe_status status;
  WITHOUT_GIL(status = tbe_ticket_finish(ticket, &out, &options));
  return VersionOrRaise(status, version);
}

static PyObject* WaitForTicket(PyObject* Py_UNUSED(module), PyObject* capsule) {
  tbe_ticket* ticket;
  if (!ToTicket(capsule, &ticket)) return NULL;
  int64_t version = 0;
  tbe_status status;
  WITHOUT_GIL(status = tbe_ticket_wait(ticket, &version));
  return VersionOrRaise(status, version);
}

PyMethodDef ticket_functions[] = {
    {"prefetch", Prefetch, METH_VARARGS, NULL},       {"restart", Restart, METH_VARARGS, NULL},
    {"clear_ticket", ClearTicket, METH_O, NULL},      {"finish", Finish, METH_VARARGS, NULL},
    {"wait_for_ticket", WaitForTicket, METH_O, NULL}, {NULL, NULL, 0, NULL},
};
