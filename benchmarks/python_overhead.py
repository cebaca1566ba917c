"""What the Python package adds to a lookup: times calls of one id, with the package installed.

"bare" is the library's own part, called with buffers that are ready.
"""

import argparse
import statistics
import timeit
from collections.abc import Callable
from functools import partial

import numpy as np
import tbe.torch
import torch
from tbe._arrays import library_of

import tbe
from tbe import _native

CALLS, REPEATS = 50, 501


def report(name: str, call: Callable[[], object]) -> None:
    call()
    times = timeit.repeat(call, number=CALLS, repeat=REPEATS)
    print(f"{name:<32}{statistics.median(times) / CALLS * 1e6:6.1f} us")


def main(device: str) -> None:
    on_host = tbe.quantize({"a": np.ones((10, 64))})
    model = on_host.to(device)
    ids, offsets = torch.tensor([3], device=device), torch.tensor([0, 1], device=device)
    weights, out = torch.ones(1, device=device), torch.empty(1, 64, device=device)

    export = library_of(ids).export
    arrays = (export(ids), export(offsets), None, None, export(out))
    for wait in (True, False) if device != "cpu" else (True,):
        print(f"{device}, wait={wait}")
        flags = (True, False, False, wait, False)
        report("  bare", partial(_native.lookup, model._engine.handle, *arrays, 0, 0, *flags))
        report("  PyTorch", partial(model.lookup, ids, offsets, wait=wait))
        report(
            "  PyTorch, weighted", partial(model.lookup, ids, offsets, "sum", weights, wait=wait)
        )
        module = tbe.torch.TableBatchedEmbedding(on_host, wait=wait).to(device)
        report("  module", partial(module, ids, offsets))
        module = tbe.torch.TableBatchedEmbedding(model, wait=wait, follow=True)
        report("  module that follows", partial(module, ids, offsets))
    report("NumPy", partial(model.lookup, ids.cpu().numpy(), offsets.cpu().numpy()))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    main(**vars(parser.parse_args()))
