"""The module that the others are made of."""

import zlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from tbe import Model, QuantizationReport
from tbe._arrays import float_name
from tbe._engine import holding
from tbe._errors import raise_first
from tbe._plan import assign_pooling
from tbe._settings import skips_bad_ids
from tbe.torch import _follow, _ops
from tbe.torch._layout import Layout, pack


class TableBatchedEmbedding(nn.Module):
    """Many features in one lookup: `tbe.Model.lookup` as a module.

    By default it copies the rows that it uses into a buffer. With `follow`, it looks up in `model`,
    which it keeps as an attribute, and so sees that model's swaps and updates. The device and
    `bad_ids` are then the model's.

    `dtype` is that of the output, and follows `to` and `half` as a parameter's would. On the
    CPU, bad ids and offsets raise from the call. On a GPU they raise at `check` instead if `wait`
    is false, or if the call is compiled, exported or captured.
    """

    rows: Tensor
    layout_checksum: Tensor
    like_output: Tensor
    _errors: Mapping[str, QuantizationReport] = MappingProxyType({})  # of the rows in the buffer

    def __init__(
        self,
        model: Model,
        features: Sequence[str] | None = None,
        pooling: str | Sequence[str] = "sum",
        *,
        dtype: torch.dtype | str = torch.float32,
        bad_ids: str | None = None,
        wait: bool = True,
        follow: bool = False,
    ) -> None:
        super().__init__()
        like_output = torch.empty(0, dtype=getattr(torch, float_name(dtype)))
        names = model._feature_names(features)
        assigned = assign_pooling(names, pooling)
        dims = {model._engine.shapes[name].dim for name in names}
        self.pooled = pooling != "none"
        if not self.pooled and len(dims) != 1:
            raise ValueError("the features of a sequence lookup must have one dim")
        self.wait = wait
        self.register_buffer("like_output", like_output, persistent=False)
        self.model = model if follow else None
        if follow:
            if bad_ids not in (None, model._engine.settings.bad_ids):
                raise ValueError("a module that follows a model has that model's `bad_ids`")
            self._followed = (names, pooling if isinstance(pooling, str) else tuple(pooling))
            self.layout = _follow.register(model._plan(*self._followed))
            return
        with holding(model._engine):
            rows, tables = pack(model, names)
            errors = model.quantization_errors
        self._errors = {name: errors[name] for name in tables if name in errors}
        self.layout = Layout(tables, assigned, skips_bad_ids(bad_ids or "error")).dumps()
        self.register_buffer("rows", rows)
        checksum = zlib.crc32(Layout(tables, [], False).dumps().encode())
        self.register_buffer("layout_checksum", torch.tensor(checksum))

    def forward(
        self,
        indices: Tensor,
        offsets: Tensor | None = None,
        weights: Tensor | None = None,
        *,
        lengths: Tensor | None = None,
        indices_are_capacity: bool = False,
    ) -> Tensor:
        buffers: dict[str, Any] = self._buffers  # `nn.Module.__getattr__` would slow each call.
        dtype = buffers["like_output"].dtype
        rows = buffers["rows"] if self.model is None else None
        request = (indices, offsets, lengths, weights)
        out: Tensor
        # `is_compiling` would not do here: it is also true while another thread compiles.
        if torch.compiler.is_dynamo_compiling() or _ops.needs_dispatcher(rows, *request):
            wait = self.wait and not torch.compiler.is_compiling()
            arguments = (self.layout, *request, dtype, indices_are_capacity, wait)
            if rows is None:
                out = torch.ops.tbe.follow.default(*arguments)
            else:
                operator = torch.ops.tbe.pooled if self.pooled else torch.ops.tbe.sequence
                out = operator.default(rows, *arguments)
        elif rows is None and (tracer := _follow.symbolic_tracer()) is not None:
            proxy: Any = tracer.proxy(tracer.create_arg(indices))  # type: ignore[arg-type]
            arguments = (self.layout, proxy, *request[1:], dtype, indices_are_capacity, self.wait)
            out = torch.ops.tbe.follow.default(*arguments)
        else:
            if rows is None:
                plan = _follow.plan_named(self.layout)
            else:
                plan = _ops.plan_for(rows, self.layout, self.pooled, indices)
            out = plan.lookup(*request, dtype, None, indices_are_capacity, self.wait)
        return out

    @property
    def bad_id_count(self) -> int:
        """The bad ids that finished lookups have met since the rows last moved.

        With `follow`, those of all the model's lookups that have these features and pooling.
        """
        if self.model is not None:
            return _follow.plan_named(self.layout).contexts.bad_id_count()
        return sum(plan.contexts.bad_id_count() for plan in _ops.plans_of(self.rows))

    @property
    def quantization_errors(self) -> dict[str, QuantizationReport]:
        """Those of the model that the rows came from, or that the module follows."""
        return dict(self._errors) if self.model is None else self.model.quantization_errors

    def extra_repr(self) -> str:
        return f"{self.rows.numel()} bytes" if self.model is None else f"follows {self.model}"

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)  # type: ignore[no-untyped-call]
        if self.model is not None:  # a deep copy has a model of its own
            self.layout = _follow.register(self.model._plan(*self._followed))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:  # noqa: ANN401
        # Tables of another format or shape can have just as many bytes.
        checksum = state_dict.get(prefix + "layout_checksum")
        if (
            self.model is None
            and checksum is not None
            and int(checksum) != int(self.layout_checksum)
        ):
            raise ValueError(f"{prefix}rows holds tables of other names, shapes or formats")
        if prefix + "rows" in state_dict:
            self._errors = {}
        super()._load_from_state_dict(state_dict, prefix, *args)


def check(module: nn.Module | None = None) -> None:
    """Waits for the GPU lookups that did not wait, and raises a fault if one of them had any.

    That is the lookups in the tables of `module`, or by default those of all modules and operators.
    """
    if module is None:
        plans = _ops.all_plans() + _follow.all_plans()
    else:
        rows = [buffer for buffer in module.buffers() if buffer.dtype == torch.uint8]
        plans = [plan for each in rows for plan in _ops.plans_of(each)]
        for each in module.modules():
            if isinstance(each, TableBatchedEmbedding) and each.model is not None:
                plans.append(_follow.plan_named(each.layout))
    raise_first([fault for plan in plans for fault in plan.collect_faults()])
