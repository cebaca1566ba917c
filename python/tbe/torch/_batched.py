"""The module that the others are made of."""

import zlib
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tbe import Model
from tbe._errors import raise_first
from tbe._plan import assign_pooling, skips_bad_ids
from tbe.torch import _ops
from tbe.torch._layout import Layout, pack


class TableBatchedEmbedding(nn.Module):
    """Many features in one lookup: `tbe.Model.lookup` as a module. It copies the rows it uses.

    `dtype` is that of the output, and follows `to` and `half` as a parameter's would. With
    `wait=False`, and always when compiled, exported or captured, bad input raises at `check`.
    """

    rows: Tensor
    layout_checksum: Tensor
    like_output: Tensor

    def __init__(
        self,
        model: Model,
        features: Sequence[str] | None = None,
        pooling: str | Sequence[str] = "sum",
        *,
        dtype: torch.dtype = torch.float32,
        bad_ids: str = "error",
        wait: bool = True,
    ) -> None:
        super().__init__()
        if dtype not in (torch.float32, torch.float16, torch.bfloat16):
            raise ValueError(f"the output is float32, float16 or bfloat16, not {dtype}")
        if features is None:
            features = list(model.tables)
        elif isinstance(features, str):
            features = [features]
        assigned = assign_pooling(features, pooling)
        rows, tables = pack(model, features)
        layout = Layout(tables, assigned, skips_bad_ids(bad_ids))
        self.pooled = pooling != "none"
        if not self.pooled and len(set(layout.dims)) != 1:
            raise ValueError("the features of a sequence lookup must have one dim")
        self.layout = layout.dumps()
        self.wait = wait
        self.register_buffer("rows", rows)
        checksum = zlib.crc32(Layout(tables, [], False).dumps().encode())
        self.register_buffer("layout_checksum", torch.tensor(checksum))
        self.register_buffer("like_output", torch.empty(0, dtype=dtype), persistent=False)

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        *,
        lengths: Tensor | None = None,
        indices_are_capacity: bool = False,
    ) -> Tensor:
        rows, dtype = self.rows, self.like_output.dtype
        request = (indices, offsets, lengths, weights)
        out: Tensor
        # `is_compiling` would not do here: it is also true while another thread compiles.
        if torch.compiler.is_dynamo_compiling() or _ops.needs_dispatcher(rows, *request):
            operator = torch.ops.tbe.pooled if self.pooled else torch.ops.tbe.sequence
            wait = self.wait and not torch.compiler.is_compiling()
            out = operator.default(rows, self.layout, *request, dtype, indices_are_capacity, wait)
        else:
            plan = _ops.plan_for(rows, self.layout, self.pooled, indices)
            out = plan.lookup(*request, dtype, None, indices_are_capacity, self.wait)
        return out

    @property
    def bad_id_count(self) -> int:
        """The bad ids that finished lookups have met since the rows last moved."""
        return sum(plan.contexts.bad_id_count() for plan in _ops.plans_of(self.rows))

    def extra_repr(self) -> str:
        return f"{self.rows.numel()} bytes"

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # noqa: ANN401
        # Tables of another format or shape can have just as many bytes.
        checksum = state_dict.get(prefix + "layout_checksum")
        if checksum is not None and int(checksum) != int(self.layout_checksum):
            raise ValueError(f"{prefix}rows holds tables of other names, shapes or formats")
        super()._load_from_state_dict(state_dict, prefix, *args)


def check(module: nn.Module | None = None) -> None:
    """Waits for the lookups that did not wait, and raises a fault if one of them had any.

    That is the lookups in the tables of `module`, or by default those of all modules and operators.
    """
    plans = None
    if module is not None:
        rows = [buffer for buffer in module.buffers() if buffer.dtype == torch.uint8]
        plans = [plan for each in rows for plan in _ops.plans_of(each)]
    raise_first(_ops.collect_faults(plans))
