"""`iva` on recordings."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from sensorfit.protocol.specs.iva import MAX_CHANNELS
from sensorfit.sklearn.pickling import KernelFront
from sensorfit_kernels.estimator import Estimator, Floats
from sensorfit_kernels.iva import Iva


class ConstrainedIva(ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelFront):  # type: ignore[misc]
    """Independent sources of one recording, or of several that share them, with references choosing their rows.

    X is (samples, channels), or several such recordings of the same instants: a list, or an array with a first axis
    more. Results come in the same form.

    Parameters
    ----------
    sources : the most sources to separate. By default as many as there are channels.
    references : how many reference signals `fit` takes as y, (samples, references). At 0, y is ignored.
    similarity, remove, sample_rate, high_pass, low_pass, notch, blinks : as for `Iva`.
    options : any other options of `Iva`, such as `templates`.

    Attributes
    ----------
    components_, mixing_, mean_ : (sources, channels), (channels, sources) and (channels,); for several recordings, with
        a first axis more
    model_ : the `Iva` that learns
    """

    def __init__(
        self,
        sources: int | None = None,
        *,
        references: int = 0,
        similarity: Any = "auto",
        remove: Any = "references",
        sample_rate: float | None = None,
        high_pass: float | None = None,
        low_pass: float | None = None,
        notch: float | None = None,
        blinks: bool = False,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.sources = sources
        self.references = references
        self.similarity = similarity
        self.remove = remove
        self.sample_rate = sample_rate
        self.high_pass = high_pass
        self.low_pass = low_pass
        self.notch = notch
        self.blinks = blinks
        self.options = options

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Learn from every sample. NaN is a channel that is missing."""
        if self.references and y is None:
            raise ValueError(f"references={self.references}, so fit needs their signals as y")
        x, self._several = self._stacked(X, first=True), _is_several(X)
        if x.shape[2] > MAX_CHANNELS:
            raise ValueError(f"X has {x.shape[2]} channels, over {MAX_CHANNELS}; is it (samples, channels)?")
        self._options = self.get_params() | {"nodes": x.shape[1], "channels": x.shape[2]}
        self._options |= self._options.pop("options") or {}
        self.model_ = self._new_model()
        self.model_.update(y if self.references else None, x)
        self.model_.finish()
        learnt = self.model_.demixing, self.model_.mixing, self.model_.mean
        self.components_, self.mixing_, self.mean_ = (each if self._several else each[0] for each in learnt)
        self._n_features_out = self.components_.shape[-2]
        return self

    def transform(self, X: Any) -> Any:
        """The sources, (samples, sources)."""
        return self._separated(X, "sources")

    def clean(self, X: Any) -> Any:
        """The channels without the sources that are removed."""
        return self._separated(X, "cleaned")

    def inverse_transform(self, X: Any) -> Any:
        """The channels that these sources make, as they are after any filters."""
        check_is_fitted(self)
        each = [check_array(sources, ensure_all_finite="allow-nan") for sources in (X if _is_several(X) else [X])]
        nodes, _, sources = self.model_.mixing.shape
        if (widths := [recording.shape[1] for recording in each]) != [sources] * nodes:
            raise ValueError(f"X has {widths} sources in its recordings, but {[sources] * nodes} were fitted")
        learnt = zip(each, self.model_.mixing, self.model_.mean, strict=True)
        return _like(X, [sources @ mixing.T + mean for sources, mixing, mean in learnt])

    def _separated(self, X: Any, output: str) -> Any:
        check_is_fitted(self)
        x = self._stacked(X, first=False)
        samples, nodes, channels = x.shape
        if nodes != self._options["nodes"]:
            raise ValueError(f"X holds {nodes} recordings, but {self._options['nodes']} were fitted")
        rows = self.model_.separator()(np.tile(np.arange(nodes), samples), x.reshape(-1, channels))[output]
        return _like(X, list(rows.reshape(samples, nodes, -1).swapaxes(0, 1)))

    def _stacked(self, X: Any, first: bool) -> Floats:
        """(samples, nodes, channels)."""
        checks = {"dtype": np.float64, "ensure_all_finite": "allow-nan", "ensure_min_samples": 2 if first else 1}
        each = [
            validate_data(self, recording, reset=first and not k, **checks)
            for k, recording in enumerate(X if _is_several(X) else [X])
        ]
        if len(lengths := {len(recording) for recording in each}) > 1:
            raise ValueError(f"the recordings must cover the same instants, but have {sorted(lengths)} samples")
        return np.stack(each, axis=1)

    def _new_model(self) -> Estimator:
        return Iva(**self._options)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def _is_several(X: Any) -> bool:
    return getattr(X, "ndim", 0) == 3 or (isinstance(X, list | tuple) and len(X) > 0 and np.ndim(X[0]) == 2)


def _like(X: Any, each: list[Floats]) -> Any:
    if not _is_several(X):
        return each[0]
    return each if isinstance(X, list | tuple) else np.stack(each)
