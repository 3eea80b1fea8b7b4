"""Each format's own engine, as the judge and the baseline of a compiled model."""

import abc
import contextlib
import importlib
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from topi_ext.library.signature import Port
from topi_ext.models import matching, samples
from topi_ext.models.formats import Files
from topi_ext.models.samples import Feeds
from topi_ext.relax.frontend.darknet.sections import sections_of
from topi_ext.relax.frontend.function import text_of
from topi_ext.relax.frontend.ncnn import downstream
from topi_ext.relax.frontend.ncnn.detection import POOLINGS
from topi_ext.relax.frontend.ncnn.layer import Line, lines_of
from topi_ext.testing.reference.roi_pool import roi_pool

#: The runs in which a difference must show up. One at a threshold does so in about half of them.
RUNS = 36
#: A change to the input that makes some of a quantized model's roundings go the other way.
_FLIPPING = 2e-3
#: Those flips move a few values very far, and only once in many runs.
_QUANTIZED_RUNS = 8 * RUNS


@contextlib.contextmanager
def refusal_of(engine: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, ModuleNotFoundError):
        raise
    except Exception as error:  # Each engine has classes of its own.
        raise ValueError(
            f"{engine} cannot run the model: {' '.join(str(error).split())[-400:]}"
        ) from error


class Judge(abc.ABC):
    engine: str
    #: Those of the outputs.
    names: Sequence[str]

    @abc.abstractmethod
    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """As the engine's users would."""

    @abc.abstractmethod
    def disagreement(self, feeds: Mapping[str, np.ndarray], actual: matching.Outputs) -> str | None:
        """What is wrong with a model's outputs for `feeds`, or None."""

    def completed(self, inputs: Sequence[Port], given: Mapping[str, np.ndarray]) -> Feeds:
        """`given`, with the first made-up values for the other inputs that the model accepts."""
        failure = None
        for feeds in samples.completed(inputs, given):
            try:
                self.run(feeds)
            except ValueError as error:
                failure = failure or error
            else:
                return feeds
        raise ValueError(f"{failure}. Give inputs that suit the model with --inputs.")


class _OwnEngine(Judge):
    """Its inner tensors are out of reach, so rounding is tried by nudging the inputs."""

    module: str
    package: str

    @classmethod
    def library(cls) -> Any:
        message = f"this needs {cls.engine}, the model's own engine: run pip install {cls.package}"
        try:
            library = importlib.import_module(cls.module)
        except ModuleNotFoundError as error:
            raise ModuleNotFoundError(message, name=cls.module) from error
        if cls.module == "cv2" and not hasattr(library.dnn, "readNetFromDarknet"):
            raise ModuleNotFoundError(
                f"OpenCV 5 has no Darknet importer, and {message}", name="cv2"
            )
        return library

    def __init__(self, files: Files, threads: int, precision: str | None) -> None:
        self._network, self._threads = files.network(), threads
        # One integer that rounds the other way moves a result as far as half precision does.
        usual = "float16" if self._network.is_quantized else "float32"
        self._tolerance = matching.TOLERANCES["bfloat16" if precision == "bfloat16" else usual]
        self.names = self._network.outputs
        with refusal_of(self.engine):
            self._open(files)

    @abc.abstractmethod
    def _open(self, files: Files) -> None: ...

    @abc.abstractmethod
    def _run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]: ...

    def run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        with refusal_of(self.engine):
            return self._run(feeds)

    def _expected(self, feeds: Mapping[str, np.ndarray], actual: matching.Outputs) -> Any:
        """The engine's outputs, as our model has them."""
        return self.run(feeds)

    def disagreement(self, feeds: Mapping[str, np.ndarray], actual: matching.Outputs) -> str | None:
        random = np.random.default_rng(0)
        size = _FLIPPING if self._network.is_quantized else 4 * self._tolerance.rounding

        def nudged(x: np.ndarray) -> np.ndarray:
            noise = 1 + size * random.standard_normal(x.shape)
            return (x * noise).astype(x.dtype) if x.dtype.kind == "f" else x

        def alternatives() -> Iterator[matching.Outputs]:
            for _ in range(_QUANTIZED_RUNS if self._network.is_quantized else RUNS):
                yield self._expected({name: nudged(x) for name, x in feeds.items()}, actual)

        lists = [name for name in self.names if name in self._network.lists]
        expected = self._expected(feeds, actual)
        return matching.disagreement(
            actual, expected, self.names, lists, self._tolerance, alternatives
        )


class Darknet(_OwnEngine):
    engine, module, package = "OpenCV", "cv2", '"opencv-python-headless<5"'

    def _open(self, files: Files) -> None:
        self._cv2 = self.library()
        sections = sections_of(files.path)
        self._heads = [x.kind for x in sections if x.kind in ("yolo", "region")]
        # OpenCV takes only tidy text, and would set every score below `thresh` to 0.
        lines = (
            [f"[{x.kind}]", *map("=".join, {**x.options, "thresh": "0"}.items())] for x in sections
        )
        text = "\n".join(line for section in lines for line in section)
        given = np.frombuffer(text.encode(), np.uint8), np.fromfile(files.weights, np.uint8)
        self._net = self._cv2.dnn.readNetFromDarknet(*given)
        self._cv2.setNumThreads(self._threads or -1)

    def _run(self, feeds: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        (image,) = feeds.values()
        self._net.setInput(image)
        results = self._net.forward(self._net.getUnconnectedOutLayersNames())
        return [x.reshape(len(image), -1, x.shape[-1]) for x in results]

    def _expected(self, feeds: Mapping[str, np.ndarray], actual: matching.Outputs) -> Any:
        """After a [region] layer OpenCV runs NMS, which leaves a score of 0. Those go unchecked."""
        triples = zip(self._heads, self.run(feeds), actual, strict=True)
        return [
            np.where((x == 0) & (np.arange(x.shape[-1]) > 4), ours, x)
            if kind == "region" and x.shape == ours.shape
            else x
            for kind, x, ours in triples
        ]


class Ncnn(_OwnEngine):
    engine = module = package = "ncnn"

    def _open(self, files: Files) -> None:
        self._ncnn, self._lines = self.library(), lines_of(files.path)
        self._net = net = self._ncnn.Net()
        net.opt.num_threads = self._threads or net.opt.num_threads
        net.opt.use_fp16_storage = net.opt.use_fp16_packed = net.opt.use_fp16_arithmetic = False
        net.opt.use_bf16_storage = net.opt.use_vulkan_compute = False
        with tempfile.TemporaryDirectory(prefix="topi-ext-") as folder:
            (tidy := Path(folder, "model.param")).write_text(text_of(files.path), "utf-8")
            if net.load_param(str(tidy)) or net.load_model(str(files.weights)):
                raise ValueError("it refuses the files")
        self._poolings = [x for x in self._lines if x.kind in POOLINGS]
        self._by_box = downstream(self._lines, POOLINGS)

    def _extracted(
        self, given: Mapping[str, np.ndarray], names: Sequence[str]
    ) -> dict[str, np.ndarray]:
        results = {}
        with self._net.create_extractor() as extractor:
            for name, array in given.items():
                extractor.input(name, self._ncnn.Mat(np.ascontiguousarray(array)).clone())
            for name in names:
                status, blob = extractor.extract(name)
                if status:
                    raise ValueError(f"it gives no blob {name!r}")
                # Only a list of detections is ever empty.
                results[name] = np.zeros((0, 6), "float32") if blob.empty() else np.array(blob)
        return results

    def _expected(self, feeds: Mapping[str, np.ndarray], actual: matching.Outputs) -> Any:
        """The wheel's ROIPooling divides approximately, so the judge's divides as ncnn's source."""
        with refusal_of(self.engine):
            return self._run(feeds, [x for x in self._poolings if x.kind == "ROIPooling"])

    def _run(self, feeds: Mapping[str, np.ndarray], exact: Sequence[Line] = ()) -> list[np.ndarray]:
        """ncnn has no batch: it takes an image at a time, and then a box at a time."""
        first = [name for name in self.names if name not in self._by_box]
        pooled, rows = (
            [name for x in self._poolings for name in x.inputs],
            {x: list[Any]() for x in self.names},
        )
        for image in zip(*feeds.values(), strict=True):
            blobs = self._extracted(dict(zip(feeds, image, strict=True)), first + pooled)
            for name in first:
                rows[name].append(blobs[name])
            boxes = {x.inputs[1]: blobs[x.inputs[1]].reshape(-1, 4) for x in self._poolings}
            for own in zip(*boxes.values(), strict=True):
                given = {x: blobs[x] for x in pooled} | dict(zip(boxes, own, strict=True))
                given |= {x.outputs[0]: _pooled(x, *(given[n] for n in x.inputs)) for x in exact}
                for name, x in self._extracted(
                    given, [x for x in self.names if x not in first]
                ).items():
                    rows[name].append(x)
        return [np.array(rows[name], "float32") for name in self.names]


def _pooled(line: Line, data: np.ndarray, box: np.ndarray) -> np.ndarray:
    settings = (line.get(1, 0), line.get(0, 0)), line.get(2, 1.0)
    return roi_pool(data[None], np.array([[0, *box]], "float32"), *settings, dialect="ncnn")[0]


class OpenVino(_OwnEngine):
    engine, module, package = "OpenVINO", "openvino", "openvino"

    def _open(self, files: Files) -> None:
        self._core = self.library().Core()
        self._model = self._core.read_model(files.path, files.weights)
        self._usual = self._request({})
        # Without VNNI its product of bytes saturates, so the judge multiplies in float.
        is_quantized = self._network.is_quantized
        self._exact = self._request({"LP_TRANSFORMS_MODE": "NO"}) if is_quantized else self._usual

    def _request(self, config: Mapping[str, str]) -> Any:
        usual = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": self._threads}
        return self._core.compile_model(
            self._model, "CPU", {**usual, **config}
        ).create_infer_request()

    def _run(self, feeds: Mapping[str, np.ndarray], request: Any = None) -> list[np.ndarray]:
        given = [feeds[name] for name in self._network.inputs]
        return list((request or self._usual).infer(given).to_tuple())

    def _expected(self, feeds: Mapping[str, np.ndarray], actual: matching.Outputs) -> Any:
        with refusal_of(self.engine):
            return self._run(feeds, self._exact)


ENGINES: dict[str, type[_OwnEngine]] = {"darknet": Darknet, "ncnn": Ncnn, "openvino": OpenVino}
