load("//tools:cc.bzl", "tbe_library")
load("//tools:cuda.bzl", "HAVE_CUDA")

# cpu -> tbe -> quant, and cuda -> tbe -> quant. These groups keep it so.
package_group(
    name = "above_engines",
    packages = [
        "//",
        "//benchmarks/...",
        "//capi/...",
        "//cli/...",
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

# The library with its CPU engine. It needs neither the CUDA Toolkit nor a driver. A program that
# depends on it can include the public headers, and no others.
tbe_library(
    name = "cpu",
    implementation_deps = ["//tbe:select"],
    visibility = ["//visibility:public"],
    deps = ["//tbe:public_headers"],
)

# The library with both engines.
tbe_library(
    name = "cuda",
    implementation_deps = ["//cuda:engine"] if HAVE_CUDA else [],
    visibility = ["//visibility:public"],
    deps = [":cpu"],
)

# The client of a Valkey or Redis cluster. With it, Model::Load takes an address. It needs hiredis
# and OpenSSL.
tbe_library(
    name = "valkey",
    implementation_deps = ["//valkey"],
    visibility = ["//visibility:public"],
    deps = ["//tbe:public_headers"],
)

# Its C++ example is checked against the compiled one.
exports_files(
    ["README.md"],
    visibility = ["//examples:__pkg__"],
)

# The library reads its version from this file.
exports_files(
    ["MODULE.bazel"],
    visibility = ["//tbe:__pkg__"],
)
