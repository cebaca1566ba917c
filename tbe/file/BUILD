load("//tools:cc.bzl", "tbe_library")

# Making models: from floats, from checkpoints, and from and to the model file.
package(default_visibility = ["//:above_quant"])

tbe_library(
    name = "quantize_table",
    srcs = ["quantize_table.cc"],
    hdrs = ["quantize_table.h"],
    deps = [
        "//quant:quantize",
        "//tbe:executor",
        "//tbe:memory",
        "//tbe:model",
        "//tbe:status_macros",
        "//tbe:work",
        "@abseil-cpp//absl/status:statusor",
    ],
)

tbe_library(
    name = "check_packed",
    srcs = ["check_packed.cc"],
    hdrs = ["check_packed.h"],
    deps = [
        "//quant:scalar",
        "//tbe:descriptors",
        "//tbe:model",
        "//tbe:status_macros",
        "@abseil-cpp//absl/status",
    ],
)

tbe_library(
    name = "io",
    srcs = [
        "input_file.cc",
        "output_file.cc",
    ],
    hdrs = [
        "input_file.h",
        "output_file.h",
    ],
    deps = [
        "//tbe:cancel",
        "//tbe:status_macros",
        "@abseil-cpp//absl/cleanup",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
        "@crc32c",
    ],
)

tbe_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        "//tbe:model",
        "//tbe:status_macros",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
        "@nlohmann_json//:json",
    ],
)

tbe_library(
    name = "safetensors",
    srcs = [
        "checkpoint.cc",
        "foreign_file.cc",
        "foreign_file.h",
        "integers.cc",
        "safetensors.cc",
        "whole_tensors.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "integers.h",
        "safetensors.h",
        "whole_tensors.h",
    ],
    deps = [
        ":io",
        ":json",
        "//quant:format",
        "//tbe:cancel",
        "//tbe:descriptors",
        "//tbe:memory",
        "//tbe:model",
        "//tbe:status_macros",
        "//tbe:work",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
        "@abseil-cpp//absl/types:span",
    ],
)

# Model::Load and Model::Save.
tbe_library(
    name = "model_file",
    srcs = [
        "file_kind.cc",
        "model_format.cc",
        "model_reader.cc",
        "model_writer.cc",
    ],
    hdrs = [
        "address.h",
        "file_kind.h",
        "model_format.h",
        "model_writer.h",
    ],
    deps = [
        ":io",
        ":json",
        ":safetensors",
        "//tbe:descriptors",
        "//tbe:executor",
        "//tbe:host_memory",
        "//tbe:model",
        "//tbe:row_source",
        "//tbe:status_macros",
        "//tbe:work",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
        "@abseil-cpp//absl/types:span",
        "@crc32c",
    ],
)

tbe_library(
    name = "convert",
    srcs = [
        "conversion.cc",
        "conversion.h",
        "import_checkpoint.cc",
        "quantize_checkpoint.cc",
    ],
    hdrs = ["convert.h"],
    deps = [
        ":check_packed",
        ":model_file",
        ":safetensors",
        "//quant:float_env",
        "//quant:quantize",
        "//tbe:descriptors",
        "//tbe:remap",
        "//tbe:status_macros",
        "//tbe:work",
        "@abseil-cpp//absl/base:core_headers",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
    ],
)
