load("//tools:cc.bzl", "tbe_library")

# The headers under this folder are public, except for those under internal/.
package(default_visibility = ["//:above_quant"])

exports_files(
    [
        "capi/tbe.h",
        "tbe.h",
    ],
    visibility = ["//:above_engines"],
)

tbe_library(
    name = "c_header",
    hdrs = ["capi/tbe.h"],
    include_prefix = "tbe",  # This lets C programs write the include in angle brackets too.
)

tbe_library(
    name = "torch_header",
    hdrs = ["capi/torch.h"],
    include_prefix = "tbe",
    visibility = ["//operators:__pkg__"],
    deps = [":c_header"],
)

# Plain data that the kernels include. It needs no Abseil, which keeps nvcc quick.
tbe_library(
    name = "descriptors",
    hdrs = [
        "feature.h",
        "internal/lookup/bag_map.h",
        "internal/lookup/divisor.h",
        "internal/lookup/fault.h",
        "internal/lookup/id_rule.h",
        "internal/lookup/summation.h",
        "layout.h",
        "request.h",
    ],
    deps = ["//tbe/quant:format"],
)

tbe_library(
    name = "public_headers",
    hdrs = glob(
        ["**/*.h"],
        exclude = [
            "capi/**",
            "internal/**",
        ],
    ),
    deps = [
        "//tbe/quant:quantize",
        "@abseil-cpp//absl/base:core_headers",
        "@abseil-cpp//absl/functional:function_ref",
        "@abseil-cpp//absl/status",
        "@abseil-cpp//absl/status:statusor",
        "@abseil-cpp//absl/strings",
        "@abseil-cpp//absl/strings:string_view",
        "@abseil-cpp//absl/types:span",
    ],
)

# The version of a release is written only in MODULE.bazel. This makes LibraryVersion return it.
genrule(
    name = "version_source",
    srcs = ["//:MODULE.bazel"],
    outs = ["version.cc"],
    cmd = """
        version=$$(sed -n 's/^ *version = \\(".*"\\),$$/\\1/p' $<)
        echo '#include "tbe/version.h"' >$@
        echo "const char* tbe::LibraryVersion() { return $$version; }" >>$@
    """,
)

# All of the library that is the same on every device.
tbe_library(
    name = "core",
    srcs = glob(
        ["**/*.cc"],
        exclude = ["device/select.cc"],
    ) + ["version.cc"],
    hdrs = glob(["internal/**/*.h"]),
    linkopts = [
        "-ldl",
        "-pthread",
    ],
    deps = [
        ":public_headers",
        "//quant",
        "@abseil-cpp//absl/cleanup",
        "@crc32c",
        "@highway//:hwy",
        "@liburing",
        "@nlohmann_json//:json",
    ],
)

# CreateEngine, which chooses between the engines and so sits above them.
tbe_library(
    name = "select",
    srcs = ["device/select.cc"],
    deps = [
        ":core",
        "//cpu:engine",
    ],
)
