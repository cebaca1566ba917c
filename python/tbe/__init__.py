"""tbe looks up rows of quantized embedding tables, with the same bits on the CPU and on a GPU.

    model = tbe.load("model.tbe", device="cuda")
    sums = model.lookup(indices, offsets)

A table is a matrix with a row for each id, and its dim is its count of columns. A `Model` is a set
of tables with names. A feature is one input of a request, and reads one table. A bag is the list of
ids that one sample of a batch has for one feature. `Model.lookup` combines the rows of each bag,
for example into their sum, which is called pooling. Or it gives the row of every id, which is
called a sequence.

`load`, `quantize` and `from_packed` make a model, and `tbe.torch` has modules for PyTorch.
`quantize_checkpoint` and `import_checkpoint` make a model file from a trainer's checkpoint.
"""

from tbe._changes import Erase, PackedRows, Rows
from tbe._checkpoint import (
    CheckpointOptions,
    CheckpointReport,
    ConvertedTable,
    import_checkpoint,
    quantize_checkpoint,
)
from tbe._create import from_packed, load, quantize, save
from tbe._errors import (
    AbortedError,
    BadIdError,
    DamagedFileError,
    DeadlineExceededError,
    Error,
    FailedPreconditionError,
    InvalidArgumentError,
    ResourceExhaustedError,
    UnavailableError,
)
from tbe._feature import Feature
from tbe._files import unpublish
from tbe._inspect import Diff, IdTrace, TableDiff, diff, inspect, list_keys
from tbe._model import Model, StagedModel
from tbe._native import library_version as _library_version
from tbe._prometheus import to_prometheus
from tbe._settings import Options
from tbe._stats import Stats, TableStats
from tbe._table import FORMATS, QuantizationReport, Table
from tbe._ticket import Ticket

__version__ = _library_version()

__all__ = [
    "FORMATS",
    "AbortedError",
    "BadIdError",
    "CheckpointOptions",
    "CheckpointReport",
    "ConvertedTable",
    "DamagedFileError",
    "DeadlineExceededError",
    "Diff",
    "Erase",
    "Error",
    "FailedPreconditionError",
    "Feature",
    "IdTrace",
    "InvalidArgumentError",
    "Model",
    "Options",
    "PackedRows",
    "QuantizationReport",
    "ResourceExhaustedError",
    "Rows",
    "StagedModel",
    "Stats",
    "Table",
    "TableDiff",
    "TableStats",
    "Ticket",
    "UnavailableError",
    "diff",
    "from_packed",
    "import_checkpoint",
    "inspect",
    "list_keys",
    "load",
    "quantize",
    "quantize_checkpoint",
    "save",
    "to_prometheus",
    "unpublish",
]
