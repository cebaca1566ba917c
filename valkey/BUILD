load("//tools:cc.bzl", "tbe_library")

# The client of a Valkey or Redis cluster. Users link it as //:valkey.
package(default_visibility = ["//:above_engines"])

# Gets commands to the right nodes. It knows nothing of models.
tbe_library(
    name = "cluster",
    srcs = [
        "address.cc",
        "cluster.cc",
        "commands.cc",
        "connection.cc",
        "round.cc",
        "slot_map.cc",
    ],
    hdrs = [
        "address.h",
        "cluster.h",
        "commands.h",
        "connection.h",
        "node.h",
        "round.h",
        "slot_map.h",
        "wait.h",
    ],
    include_prefix = "tbe/valkey",
    linkopts = ["-pthread"],
    deps = [
        "//tbe:affinity",
        "//tbe:cancel",
        "//tbe:model",
        "//tbe:status_macros",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/strings:string_view",
        "@abseil-cpp//absl/types:span",
        "@hiredis",
    ],
)

# The stored format, and the versions of a name.
tbe_library(
    name = "stored",
    srcs = [
        "blocks.cc",
        "catalog.cc",
        "footprint.cc",
        "manifest.cc",
        "primaries.cc",
    ],
    hdrs = [
        "blocks.h",
        "catalog.h",
        "footprint.h",
        "manifest.h",
        "primaries.h",
    ],
    include_prefix = "tbe/valkey",
    deps = [
        ":cluster",
        "//tbe:cancel",
        "//tbe:model",
        "//tbe:status_macros",
        "//tbe/file:model_file",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:str_format",
        "@abseil-cpp//absl/strings:string_view",
        "@abseil-cpp//absl/types:span",
        "@crc32c",
    ],
)

tbe_library(
    name = "row_cache",
    srcs = ["row_cache.cc"],
    hdrs = ["row_cache.h"],
    include_prefix = "tbe/valkey",
    deps = [
        "//tbe:descriptors",
        "//tbe:memory",
        "//tbe:status_macros",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/types:span",
    ],
)

# Model::Load refers to it weakly, which would not draw it out of an archive.
tbe_library(
    name = "source",
    srcs = [
        "download.cc",
        "source.cc",
    ],
    hdrs = [
        "download.h",
        "per_process.h",
    ],
    include_prefix = "tbe/valkey",
    deps = [
        ":cluster",
        ":row_cache",
        ":stored",
        "//tbe:cancel",
        "//tbe:host_memory",
        "//tbe:row_source",
        "//tbe:status_macros",
        "//tbe:work",
        "//tbe/file:model_file",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/status:statusor",
    ],
    alwayslink = True,
)

tbe_library(
    name = "publish",
    srcs = [
        "publish.cc",
        "upload.cc",
    ],
    hdrs = [
        "publish.h",
        "upload.h",
    ],
    include_prefix = "tbe/valkey",
    deps = [
        ":cluster",
        ":stored",
        "//tbe:affinity",
        "//tbe:cancel",
        "//tbe:executor",
        "//tbe:model",
        "//tbe:row_source",
        "//tbe:status_macros",
        "//tbe:work",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
    ],
)
