"""onnxruntime as the judge of a compiled model."""

import contextlib
import functools
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from topi_ext.extras import require
from topi_ext.library.model import Model
from topi_ext.models import matching
from topi_ext.models.engines import ENGINES, RUNS, Judge, refusal_of
from topi_ext.models.formats import Files
from topi_ext.models.onnx import compile_onnx, read_model
from topi_ext.models.roundings import Nodes, Roundings, make_unsigned
from topi_ext.relax.frontend.function import Shapes

#: Their results have a row for each thing that they choose.
_SELECTIONS = ("Compress", "NonMaxSuppression", "NonZero", "TopK")
#: The inputs that each of these turns into a decision.
_DECISIONS = {
    **dict.fromkeys(("ArgMax", "ArgMin", "Cast", "Ceil", "Floor", "Round", "TopK"), (0,)),
    **dict.fromkeys(("Greater", "GreaterOrEqual", "Less", "LessOrEqual"), (0, 1)),
    "NonMaxSuppression": (1, 3),
    "QuantizeLinear": (0,),
}
_NOISE = "topi_ext.noise"
_QUANTIZED = re.compile("Quantize|QLinear|QGemm|Integer")


class Reference(Judge):
    engine = "onnxruntime"

    def __init__(
        self, path_or_proto: Any, shapes: Shapes | None = None, threads: int = 0, **options: Any
    ) -> None:
        """`shapes` and `options` are those with which the model was compiled."""
        self._onnx, self._threads = require("onnx", "onnx"), threads
        self._shapes, self._options = shapes, options
        #: For a quantized model: the judges of its integers, and of what follows from them.
        self._judges: tuple[Any, Reference] | None = None
        self._model = self._onnx.ModelProto()
        self._model.CopyFrom(read_model(path_or_proto))
        graph = self._model.graph
        for value in (*graph.input, *graph.output) if shapes else ():
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
        if shapes:
            del graph.value_info[:]
        self.names = [output.name for output in graph.output]
        self._lists = self._downstream(_SELECTIONS) & {*self.names}
        self._tolerance = matching.TOLERANCES[self._precision()]
        self._is_quantized = any(_QUANTIZED.search(x.op_type) for x in self._flat.graph.node)
        self._session = self._open(self._model, exact=False)

    def _open(self, model: Any, *, exact: bool = True) -> Any:
        """Unless `exact`, it is as users have it: with AVX2 alone its integer sums saturate."""
        onnxruntime = require("onnxruntime", "onnx")
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = self._threads, 4
        options.add_session_config_entry("session.disable_quant_qdq", str(int(exact)))
        # Only a file can hold weights of over 2 GiB, and saving one empties the model.
        with tempfile.TemporaryDirectory(prefix="topi-ext-") as folder:
            path, copy = Path(folder, "model.onnx"), self._onnx.ModelProto()
            copy.CopyFrom(model)
            if exact:
                make_unsigned(copy.graph, self._types)
            self._onnx.save(
                copy, path, save_as_external_data=True, location="weights", size_threshold=2**16
            )
            with refusal_of(self.engine):
                return onnxruntime.InferenceSession(
                    path, options, providers=["CPUExecutionProvider"]
                )

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        with refusal_of(self.engine):
            return self._session.run(None, feeds)

    def disagreement(self, feeds: Mapping[str, np.ndarray], actual: matching.Outputs) -> str | None:
        """What is wrong with a model's outputs for `feeds`, or None."""
        if self._is_quantized and self._roundings.names:
            return self._disagreement_by_layers(feeds, actual)
        alternatives = functools.partial(self._alternatives, feeds)
        settings = self.names, self._lists, self._tolerance, alternatives
        with refusal_of(self.engine):
            expected = self._exact.run(None, feeds)
        return matching.disagreement(actual, expected, *settings)

    def _disagreement_by_layers(
        self, feeds: Mapping[str, np.ndarray], actual: matching.Outputs
    ) -> str | None:
        """If `actual` came from other integers than the tapped model's, the last part shows it."""
        roundings = self._roundings
        values = dict(zip(roundings.names, self._tapped.run(None, feeds), strict=True))
        if self._judges is None:
            rest = Reference(roundings.given(values), None, self._threads, **self._options)
            rest._lists, rest._tolerance = self._lists, self._tolerance
            self._judges = self._open(roundings.bounds(values)), rest
        (bounds, rest), given = self._judges, {**feeds, **values}
        with refusal_of(self.engine):
            fault = roundings.fault(values, bounds.run(None, given))
        return fault or rest.disagreement(given, actual)

    @functools.cached_property
    def _exact(self) -> Any:
        return self._open(self._model) if self._is_quantized else self._session

    @functools.cached_property
    def _roundings(self) -> Roundings:
        error = min(16 * self._tolerance.rounding, self._tolerance.others)
        return Roundings(self._flat, self._from_data, self._types, error)

    @functools.cached_property
    def _tapped(self) -> Model:
        return compile_onnx(self._roundings.tapped(), self._shapes, **self._options)

    @functools.cached_property
    def _from_data(self) -> set[str]:
        return self._downstream((), [x.name for x in self._session.get_inputs()])

    def _precision(self) -> str:
        graph, types = self._model.graph, self._onnx.TensorProto
        used = {x.data_type for x in graph.initializer}
        used |= {x.type.tensor_type.elem_type for x in (*graph.input, *graph.output)}
        used |= {x.i for node in graph.node for x in node.attribute if x.name == "to"}
        used |= {types.BFLOAT16} if self._options.get("precision") == "bfloat16" else set()
        narrow = {types.BFLOAT16: "bfloat16", types.FLOAT16: "float16"}
        return next((name for code, name in narrow.items() if code in used), "float32")

    @functools.cached_property
    def _flat(self) -> Any:
        """The model with its nodes in order, and those of its functions among them."""
        from topi_ext.relax.frontend.onnx.structure import in_order

        model = self._onnx.ModelProto()
        model.CopyFrom(self._model)
        if model.functions:
            model = require("onnx.inliner", "onnx").inline_local_functions(model)
        nodes = in_order(list(model.graph.node))
        del model.graph.node[:]
        model.graph.node.extend(nodes)
        return model

    def _downstream(self, operators: Sequence[str], names: Sequence[str] = ()) -> set[str]:
        """The values whose elements depend on these operators' results, or on `names`."""
        from topi_ext.relax.frontend.onnx.structure import every_node, used_names

        found = {*names}
        for node in self._flat.graph.node:
            starts = any(part.op_type in operators for part in every_node([node]))
            follows = node.op_type not in ("Shape", "Size") and found & {*used_names(node)}
            found |= {*node.output} if starts or follows else set()
        return found

    def _alternatives(self, feeds: Mapping[str, np.ndarray]) -> Iterator[matching.Outputs]:
        """The outputs when images change in their last bits, and each decision's input a little."""
        random, session, most = np.random.default_rng(0), self._noisy, self._tolerance.rounding
        for run in range(RUNS):
            nudged = {
                name: (x + (np.abs(x) + 1e-2) * random.uniform(-most, most, x.shape)).astype(
                    x.dtype
                )
                for name, x in feeds.items()
                if x.dtype.kind == "f" and x.ndim > 2
            }
            size = np.array(self._tolerance.scores / 2 / 8 ** (run % 3), np.float32)
            with contextlib.suppress(ValueError), refusal_of(self.engine):
                yield session.run(None, {**feeds, **nudged, _NOISE: size})

    @functools.cached_property
    def _noisy(self) -> Any:
        onnx, helper = self._onnx, self._onnx.helper
        model = onnx.ModelProto()
        model.CopyFrom(self._flat)
        floats = onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE
        kinds = {name: kind for name, kind in self._types.items() if kind in floats}
        graph, from_data = model.graph, self._from_data
        nodes: list[Any] = []
        for node in graph.node:
            rounds = node.op_type != "Cast" or kinds.get(node.output[0]) is None
            for place in _DECISIONS.get(node.op_type, ()) if rounds else ():
                name = node.input[place] if place < len(node.input) else ""
                # NMS's overlaps are hidden inside it, so their threshold moves instead.
                if name in kinds and (name in from_data or node.op_type == "NonMaxSuppression"):
                    nodes += self._noise(name, kinds[name], len(nodes))
                    node.input[place] = nodes[-1].output[0]
            nodes.append(node)
        del graph.node[:]
        graph.node.extend(nodes)
        graph.input.append(helper.make_tensor_value_info(_NOISE, onnx.TensorProto.FLOAT, []))
        return self._open(model)

    @functools.cached_property
    def _types(self) -> dict[str, int]:
        onnx, bare = self._onnx, self._onnx.ModelProto()
        bare.CopyFrom(self._flat)
        for tensor in (x for x in bare.graph.initializer if len(x.raw_data) > 2**12):
            tensor.ClearField("raw_data")
        graph = onnx.shape_inference.infer_shapes(bare).graph
        values = (*graph.input, *graph.value_info, *graph.output)
        kinds = {x.name: x.type.tensor_type.elem_type for x in values}
        kinds |= {x.name: x.data_type for x in graph.initializer}
        return {name: kind for name, kind in kinds.items() if kind}

    def _noise(self, name: str, kind: int, seed: int) -> list[Any]:
        """Nodes for x + (|x| + 0.1) * noise * uniform(-1, 1). What is exactly 0 stays so."""
        new, single = Nodes(f"noise.{seed}"), self._onnx.TensorProto.FLOAT
        add, (tenth, huge) = new.add, (new.number(x, single) for x in (0.1, 1e30))
        x = add("Cast", name, to=single)
        size = add("Abs", x)
        size = add("Min", add("Add", size, tenth), add("Mul", size, huge), huge)
        shake = add("Mul", add("RandomUniformLike", x, low=-1.0, seed=float(seed + 1)), _NOISE)
        add("Cast", add("Add", x, add("Mul", size, shake)), to=kind)
        return new.nodes


def judge_of(path: Path, weights: Path | None = None, threads: int = 0, **settings: Any) -> Judge:
    """The file's own engine. `settings` are the other keywords that it was compiled with."""
    if files := Files.of(path, weights):
        return ENGINES[files.format](files, threads, settings.get("precision"))
    return Reference(path, threads=threads, **settings)


def check_installed(path: Path, weights: Path | None) -> None:
    """Raise ModuleNotFoundError, which names the package, if `judge_of` would."""
    files = Files.of(path, weights)
    _ = ENGINES[files.format].library() if files else require("onnxruntime", "onnx")
