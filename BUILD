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
