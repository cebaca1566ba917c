load("@rules_shell//shell:sh_test.bzl", "sh_test")
load("//tools:cc.bzl", "tbe_test")

[tbe_test(
    name = name,
    srcs = [
        name + ".c",
        "support.h",
    ],
    additional_linker_inputs = ["//capi:libtbe.so"],
    copts = [
        "-std=c11",
        "-Wpedantic",
    ],
    data = ["//capi:libtbe.so"],
    # By path: through the link that Bazel would make, the library does not find its own libraries.
    # The second folder is for a bundle.
    linkopts = [
        "$(location //capi:libtbe.so)",
        "-Wl,-rpath,$$ORIGIN/../../capi:$$ORIGIN",
    ],
    deps = ["//capi:header"],
) for name in [
    "capi_test",
    "inspect_test",
    "ranking_test",
    "refresh_test",
    "ticket_test",
]]

sh_test(
    name = "exports_test",
    size = "small",
    srcs = ["exports_test.sh"],
    args = [
        "$(rootpath //capi:libtbe.so)",
        "$(rootpath //tbe:capi/tbe.h)",
    ],
    data = [
        "//capi:libtbe.so",
        "//tbe:capi/tbe.h",
    ],
)
