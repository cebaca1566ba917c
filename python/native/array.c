#include "python/native/array.h"

// As much of DLPack's binary interface, major version 1, as a reader needs.
enum { kDlCpu = 1, kDlCuda = 2, kDlPinned = 3, kDlManaged = 13 };
enum { kDlInt = 0, kDlUnsigned = 1, kDlFloat = 2, kDlBfloat = 4, kDlFloat8E4m3fn = 10 };

typedef struct {
  char* data;
  int32_t device_type;
  int32_t device;
  int32_t rank;
  uint8_t type_code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // null: row-major without gaps
  uint64_t byte_offset;
} DlTensor;

typedef struct {
  uint32_t major;
  uint32_t minor;
  void* manager;
  void* deleter;
  uint64_t flags;
  DlTensor tensor;
} DlVersionedTensor;

static const DlTensor* Open(PyObject* capsule) {
  if (PyCapsule_IsValid(capsule, "dltensor")) return PyCapsule_GetPointer(capsule, "dltensor");
  const DlVersionedTensor* versioned = PyCapsule_GetPointer(capsule, "dltensor_versioned");
  if (versioned == NULL) return NULL;
  if (versioned->major == 1) return &versioned->tensor;
  PyErr_Format(PyExc_BufferError, "DLPack version %u is not supported", versioned->major);
  return NULL;
}

bool Refuse(PyObject* type, const char* name, const char* rule) {
  PyErr_Format(type, "`%s` must %s", name, rule);
  return false;
}

static bool ReadLayout(const DlTensor* tensor, const char* name, int rank, Array* array) {
  if (tensor->rank != rank) {
    PyErr_Format(PyExc_ValueError, "`%s` must be %d-D, not %d-D", name, rank, tensor->rank);
    return false;
  }
  const bool on_gpu = tensor->device_type == kDlCuda || tensor->device_type == kDlManaged;
  if (!on_gpu && tensor->device_type != kDlCpu && tensor->device_type != kDlPinned) {
    return Refuse(PyExc_ValueError, name, "be on the CPU or a CUDA GPU");
  }
  const int64_t columns = tensor->shape[rank - 1];
  *array = (Array){.name = name,
                   .data = tensor->data != NULL ? tensor->data + tensor->byte_offset : NULL,
                   .gpu = on_gpu ? tensor->device : kHost,
                   .rows = rank == 2 ? tensor->shape[0] : 1,
                   .columns = columns,
                   .row_stride = columns,
                   .element_bytes = tensor->bits / 8};
  if (array->rows == 0 || columns == 0) return true;
  // Such as a tensor that wraps others. Null weights would pass for none.
  if (array->data == NULL) return Refuse(PyExc_ValueError, name, "have memory of its own");
  if (tensor->strides == NULL) return true;
  if (array->rows > 1) array->row_stride = tensor->strides[0];
  if ((columns == 1 || tensor->strides[rank - 1] == 1) && array->row_stride >= columns) return true;
  return Refuse(PyExc_ValueError, name, "be row-major, with no gaps inside a row");
}

static bool HasType(const DlTensor* tensor, int code, int bits) {
  return tensor->type_code == code && tensor->bits == bits && tensor->lanes == 1;
}

bool ReadInts(PyObject* capsule, const char* name, int rank, Array* array) {
  const DlTensor* tensor = Open(capsule);
  if (tensor == NULL || !ReadLayout(tensor, name, rank, array)) return false;
  if (array->row_stride != array->columns) return Refuse(PyExc_ValueError, name, "have no gaps");
  return HasType(tensor, kDlInt, 32) || HasType(tensor, kDlInt, 64) ||
         HasType(tensor, kDlUnsigned, 64) ||
         Refuse(PyExc_TypeError, name, "be int32, int64 or uint64");
}

static bool ReadFloatType(const DlTensor* tensor, Array* array) {
  if (HasType(tensor, kDlFloat, 32)) {
    array->float_type = TBE_FLOAT32;
  } else if (HasType(tensor, kDlFloat, 16)) {
    array->float_type = TBE_FLOAT16;
  } else if (HasType(tensor, kDlBfloat, 16)) {
    array->float_type = TBE_BFLOAT16;
  } else {
    return Refuse(PyExc_TypeError, array->name, "be float32, float16 or bfloat16");
  }
  return true;
}

bool ReadFloats(PyObject* capsule, const char* name, int rank, Array* array) {
  const DlTensor* tensor = Open(capsule);
  return tensor != NULL && ReadLayout(tensor, name, rank, array) && ReadFloatType(tensor, array);
}

bool ReadOutput(PyObject* capsule, Array* array) {
  const DlTensor* tensor = Open(capsule);
  if (tensor == NULL || !ReadLayout(tensor, "out", tensor->rank == 1 ? 1 : 2, array)) return false;
  if (!HasType(tensor, kDlFloat8E4m3fn, 8)) return ReadFloatType(tensor, array);
  array->float_type = TBE_FLOAT8_E4M3FN;
  return true;
}

bool ReadBytes(PyObject* capsule, const char* name, Array* array) {
  const DlTensor* tensor = Open(capsule);
  if (tensor == NULL || !ReadLayout(tensor, name, 2, array)) return false;
  return HasType(tensor, kDlUnsigned, 8) || Refuse(PyExc_TypeError, name, "be uint8");
}

bool CheckOnHost(const Array* array) {
  if (array->gpu != kHost) return Refuse(PyExc_ValueError, array->name, "be on the host");
  return array->columns <= INT32_MAX ||
         Refuse(PyExc_ValueError, array->name, "have fewer than 2^31 values in a row");
}
