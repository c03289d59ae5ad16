"""Writes a model as an ONNX file."""

import json
import tempfile
import warnings
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import sparse

from .._data.features import read_numbers, take
from .._data.frames import is_frame
from .._data.lazy import Lazy
from .._loading.sources import as_source
from .._model.inputs import Inputs, map_inputs
from .members import Member, members_of
from .module import Exported, require_numbers

_OPSET = 20  # the first with the operators on text
_TRACED_ROWS = 3  # torch would take 0 or 1 for a fixed number


def to_onnx(estimator: Any, X: Any, path: str | PathLike[str]) -> None:
    """Write the whole model, with its table preparation, as an ONNX file.

    The file takes any number of rows. Its output is float64: what ``predict_proba`` returns, or
    for a regressor ``predict``. It needs the ``onnx`` extra.

    Parameters
    ----------
    estimator : fitted estimator
        A classifier, a regressor or an `EarlyStoppingCV`. It may be the best of a search, or end a
        `Pipeline` after `TablePreparation`.
    X : frame, array or dict of arrays
        An example, of one row or more. A frame gives an input of shape (n_rows, 1) for each
        column, by name: strings for text, and float64 for all else, with times in seconds. An
        array gives one input, ``"X"``, of its type and shape, and a dict one for each key.
    path : str or path-like
        The file is replaced only once it is complete.
    """
    if missing := [name for name in ("onnx", "onnxscript") if find_spec(name) is None]:
        raise ImportError(
            f"to_onnx needs {' and '.join(missing)}: pip install {' '.join(missing)}."
        )
    from . import onnx_graph, onnx_table

    members, path = members_of(estimator), Path(path)
    if not path.parent.is_dir():
        raise FileNotFoundError(f"There is no folder {str(path.parent)!r} to write the file in.")
    X = _checked_example(estimator, members[0], X)
    if is_frame(X) or (isinstance(X, np.ndarray) and X.dtype.kind not in "fiub"):
        sources = dict.fromkeys(source for member in members for source in member.sources())
        graph = onnx_table.reading(X, list(sources))
        module = Exported(members, {source: at for at, source in enumerate(sources)}.__getitem__)
        example: Inputs = torch.zeros(_TRACED_ROWS, len(sources), dtype=torch.float64)
    else:
        require_numbers(members, "Pass the example as a frame.")
        module, example = Exported(members), map_inputs(_traced_rows, X)
        graph = onnx_graph.passing(example if isinstance(example, dict) else {"X": example})
    classes = members[0].model.schema.target.classes
    model = graph.before(_traced(module, example), "values" if classes is None else "probabilities")
    if classes is not None:
        model.metadata_props.add(key="classes", value=json.dumps(classes.tolist(), default=str))
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        (unfinished := Path(folder, path.name)).write_bytes(model.SerializeToString())
        unfinished.replace(path)


def _checked_example(estimator: Any, member: Member, X: Any) -> Any:
    if isinstance(X := as_source(X, member.model.loading), Lazy):
        raise TypeError(
            "The example X must be a frame, an array or a dict of arrays, and not a Dataset or a "
            "DataLoader. Pass a batch of its inputs."
        )
    estimator.predict(X)  # it says best what is wrong with X
    if isinstance(X, list):
        return array if (array := np.array(X)).dtype.kind in "fiub" else np.array(X, object)
    return X


def _traced_rows(X: Any) -> torch.Tensor:
    rows = take(X, np.zeros(_TRACED_ROWS, int))
    if is_frame(rows):  # in a dict
        rows = read_numbers(rows)
    return torch.from_numpy(np.array(rows.toarray() if sparse.issparse(rows) else rows))


def _traced(module: Exported, example: Inputs) -> Any:
    from onnx_ir.passes.common import ClearMetadataAndDocStringPass

    rows = torch.export.Dim("n_rows")
    shapes = (map_inputs(lambda _: {0: rows}, example),)
    try:
        # Exported apart, as torch.onnx would rather fix the number of rows than fail.
        program = torch.export.export(module, (example,), dynamic_shapes=shapes, strict=False)
        with warnings.catch_warnings():  # torch warns of its own use of a deprecated name
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
            written: Any = torch.onnx.export(
                program, dynamo=True, opset_version=_OPSET, optimize=False, verbose=False
            )
    except Exception as error:
        name = type(module.members[0].module).__name__
        raise ValueError(
            f"torch cannot export the module, {name}; its reason is above. A forward must not "
            "branch on values or on the number of rows, and must use operators that ONNX has."
        ) from error
    ClearMetadataAndDocStringPass()(written.model)  # stack traces, with this computer's paths
    return written.model_proto
