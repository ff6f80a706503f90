import numpy as np

from sensorfit_kernels import Iva


def learnt(x, d=None, **options):
    model = Iva(*x.shape[1:], 0 if d is None else d.shape[-1], **options)
    model.update(d, x)
    return model


def gains(model, mixing):
    """(nodes, rows, true sources), with rows of unit length or zero."""
    found = model.demixing @ mixing
    return found / np.maximum(np.linalg.norm(found, axis=2, keepdims=True), 1e-300)


def published(model):
    estimates = model.estimates(np.arange(len(model.mean)))
    return estimates.network | estimates.nodes
