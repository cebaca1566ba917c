load("//tools:cc.bzl", "tbe_library")

# Tables, requests and their checks. Nothing here knows of an engine's insides.
package(default_visibility = ["//:above_quant"])

# Plain data, which kernels include.
tbe_library(
    name = "descriptors",
    hdrs = [
        "fault.h",
        "layout.h",
        "request.h",
        "summation.h",
    ],
    deps = ["//quant:format"],
)

tbe_library(
    name = "status_macros",
    hdrs = ["status_macros.h"],
    deps = [
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/strings",
    ],
)

tbe_library(
    name = "memory",
    srcs = ["memory.cc"],
    hdrs = ["memory.h"],
    deps = [
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)

tbe_library(
    name = "affinity",
    srcs = ["affinity.cc"],
    hdrs = ["affinity.h"],
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    deps = [
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
    ],
)

tbe_library(
    name = "process_limits",
    srcs = ["process_limits.cc"],
    hdrs = ["process_limits.h"],
    deps = [
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
    ],
)

tbe_library(
    name = "executor",
    srcs = ["executor.cc"],
    hdrs = ["executor.h"],
    linkopts = ["-pthread"],
    deps = [
        ":affinity",
        ":process_limits",
        ":status_macros",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status:statusor",
    ],
)

# Model::Load and Model::Save are in //tbe/file.
tbe_library(
    name = "model",
    srcs = ["model.cc"],
    hdrs = [
        "model.h",
        "write_lock.h",
    ],
    deps = [
        ":descriptors",
        ":memory",
        ":status_macros",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
        "@abseil-cpp//absl/types:span",
    ],
)

tbe_library(
    name = "engine",
    srcs = ["plan.cc"],
    hdrs = [
        "engine.h",
        "plan.h",
        "stats.h",
        "update.h",
    ],
    deps = [
        ":descriptors",
        ":memory",
        ":model",
        ":status_macros",
        "//quant:quantize",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings:string_view",
        "@abseil-cpp//absl/types:span",
    ],
)

tbe_library(
    name = "log",
    hdrs = ["log.h"],
    deps = [
        ":engine",
        "@abseil-cpp//absl/strings",
    ],
)

tbe_library(
    name = "validate",
    srcs = ["validate.cc"],
    hdrs = ["validate.h"],
    deps = [
        ":descriptors",
        ":engine",
        ":status_macros",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tbe_library(
    name = "reference",
    srcs = ["reference.cc"],
    hdrs = ["reference.h"],
    deps = [
        ":descriptors",
        ":engine",
        ":status_macros",
        ":validate",
        "//quant:float_env",
        "//quant:scalar",
        "@abseil-cpp//absl/base:core_headers",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
    ],
)

tbe_library(
    name = "remap",
    srcs = ["remap.cc"],
    hdrs = ["remap.h"],
    deps = [
        ":descriptors",
        ":key_index",
        ":memory",
        ":model",
        ":status_macros",
        ":transfer",
        ":work",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tbe_library(
    name = "cancel",
    srcs = ["cancel.cc"],
    hdrs = ["cancel.h"],
    deps = ["@abseil-cpp//absl/status"],
)

tbe_library(
    name = "work",
    srcs = ["work.cc"],
    hdrs = ["work.h"],
    deps = [
        ":cancel",
        ":executor",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
    ],
)

tbe_library(
    name = "row_source",
    srcs = ["row_source.cc"],
    hdrs = ["row_source.h"],
    deps = [
        ":model",
        ":status_macros",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)

tbe_library(
    name = "batch_vector",
    srcs = ["batch_vector.cc"],
    hdrs = ["batch_vector.h"],
)

tbe_library(
    name = "key_index",
    srcs = ["key_index.cc"],
    hdrs = ["key_index.h"],
    deps = [
        ":batch_vector",
        ":descriptors",
        "@abseil-cpp//absl/types:span",
    ],
)

tbe_library(
    name = "transfer",
    srcs = ["transfer.cc"],
    hdrs = ["transfer.h"],
    deps = [
        ":executor",
        ":host_memory",
        ":key_index",
        ":model",
        ":row_source",
        ":status_macros",
        ":work",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tbe_library(
    name = "store",
    srcs = [
        "chore.cc",
        "gate.cc",
        "holding.cc",
        "patch.cc",
        "roster.cc",
        "store.cc",
        "update_log.cc",
        "upkeep.cc",
    ],
    hdrs = [
        "chore.h",
        "gate.h",
        "holding.h",
        "patch.h",
        "roster.h",
        "store.h",
        "update_log.h",
        "upkeep.h",
    ],
    deps = [
        ":affinity",
        ":batch_vector",
        ":cancel",
        ":descriptors",
        ":engine",
        ":key_index",
        ":log",
        ":model",
        ":row_source",
        ":status_macros",
        ":transfer",
        ":validate",
        ":work",
        "//quant:quantize",
        "//quant:scalar",
        "//tbe/file:check_packed",
        "//tbe/file:model_file",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)

tbe_library(
    name = "host_rows",
    srcs = ["host_rows.cc"],
    hdrs = ["host_rows.h"],
    deps = [
        ":row_source",
        "@highway//:hwy",
    ],
)

tbe_library(
    name = "host_memory",
    srcs = ["host_memory.cc"],
    hdrs = ["host_memory.h"],
    deps = [
        ":memory",
        ":process_limits",
        ":status_macros",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/types:span",
    ],
)
