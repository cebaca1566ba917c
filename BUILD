load("//tools:cc.bzl", "tbe_library")

# cpu -> tbe -> quant, and cuda -> tbe -> quant. These groups keep it so.
package_group(
    name = "above_engines",
    packages = [
        "//",
        "//benchmarks/...",
        "//capi/...",
        "//cli/...",
        "//device/...",
        "//examples/...",
        "//tests/...",
        "//valkey/...",
    ],
)

package_group(
    name = "above_quant",
    includes = [":above_engines"],
    packages = [
        "//cpu/...",
        "//cuda/...",
        "//tbe/...",
    ],
)

# All that needs neither the CUDA toolkit nor a driver.
tbe_library(
    name = "cpu",
    visibility = ["//visibility:public"],
    deps = [
        "//cpu:engine",
        "//device:host_lookup",
        "//quant:quantize",
        "//quant:scalar",
        "//tbe:cancel",
        "//tbe:model",
        "//tbe:reference",
        "//tbe:remap",
        "//tbe/file:convert",
        "//tbe/file:model_file",
        "//tbe/file:quantize_table",
    ],
)

# That, the GPU engine, and the choice between the two.
tbe_library(
    name = "cuda",
    visibility = ["//visibility:public"],
    deps = [
        ":cpu",
        "//cuda:engine",
        "//device:select",
    ],
)

# The client of a Valkey or Redis cluster: with it, Model::Load takes an address. It needs hiredis.
tbe_library(
    name = "valkey",
    visibility = ["//visibility:public"],
    deps = [
        "//valkey:publish",
        "//valkey:source",
    ],
)

# Its C++ example is checked against the compiled one.
exports_files(
    ["README.md"],
    visibility = ["//examples:__pkg__"],
)
