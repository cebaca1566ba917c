"""This writes the counters of models in Prometheus's text format."""

from __future__ import annotations

from collections.abc import Mapping

from tbe import _native
from tbe._model import Model


def to_prometheus(
    models: Model | Mapping[str, Model], labels: Mapping[str, str] | None = None
) -> str:
    """Returns the counters of `Model.stats` as the text of a /metrics page.

    Serve it in UTF-8, with the Content-Type "text/plain; version=0.0.4; charset=utf-8".

    Args:
        models: A model, or a dict of several by name. Each sample then has its model's name as the
            label "model". Pass all of a server's models to one call, because a page may describe
            each metric only once.
        labels: Further labels that every sample gets.
    """
    shared = tuple((labels or {}).items())
    if isinstance(models, Model):
        return _native.prometheus_page((models._engine.handle, shared))
    if not isinstance(models, Mapping) or not all(isinstance(m, Model) for m in models.values()):
        raise TypeError("`models` must be a tbe.Model, or a dict that maps names to models")
    return _native.prometheus_page(
        *((model._engine.handle, (("model", name), *shared)) for name, model in models.items())
    )
