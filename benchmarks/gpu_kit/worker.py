"""Runs one case after another for run.py. It needs torch, torchvision and this kit alone."""

import concurrent.futures
import contextlib
import importlib
import statistics
import sys
import time
import timeit
import traceback
from pathlib import Path

from package import Package

HERE = Path(__file__).resolve().parent
TOLERANCE = {"torch.float16": 4e-3, "torch.bfloat16": 3e-2}
#: Several times any L2 cache. Clearing it also keeps the GPU busy while a launch is prepared.
FLUSH_BYTES = 2**29


class WrongError(Exception):
    pass


def serve(device, connection):
    try:
        bench = Bench(device)
        connection.send(bench.machine())
    except Exception:
        connection.send({"error": traceback.format_exc(limit=-2)})
        return
    while True:
        case = connection.recv()
        try:
            bench.package.serve(case["kernels"])
            result = {"status": "passed", **(getattr(bench, case["kind"])(case) or {})}
        except WrongError as error:
            result = {"status": "wrong", "error": str(error)}
        except Exception:
            result = {"status": "failed", "error": traceback.format_exc(limit=-2)}
        connection.send(result)


class Bench:
    """Each kind of case is the method of that name."""

    def __init__(self, device):
        # torch goes first, as it loads the CUDA runtime that TVM's library needs.
        self.torch, self.ops = map(importlib.import_module, ("torch", "torchvision.ops"))
        self.device, self.on_gpu = device, device == "cuda"
        if self.on_gpu and not self.torch.cuda.is_available():
            raise RuntimeError("torch finds no CUDA device")
        self.package = Package(self.torch, self.on_gpu)
        self.scenes = importlib.import_module("scenes")
        self.parse = sys.modules["topi_ext.core.operator"].Operator.from_json
        if self.on_gpu:
            self.flush = self.torch.empty(FLUSH_BYTES, dtype=self.torch.uint8, device=device)
        self.known = {}

    def machine(self):
        return {
            "name": self.torch.cuda.get_device_name() if self.on_gpu else "cpu",
            "cuda": self.torch.version.cuda,
            "python": sys.version.split()[0],
            "torch": str(self.torch.__version__),
            "torchvision": str(sys.modules["torchvision"].__version__),
        }

    def array(self, entry):
        content = self.torch.from_file(
            str(HERE / entry["file"]),
            size=(HERE / entry["file"]).stat().st_size,
            dtype=self.torch.uint8,
        )
        array = content.view(getattr(self.torch, entry["dtype"])).reshape(entry["shape"])
        return array.to(self.device, copy=True)

    @contextlib.contextmanager
    def over_garbage(self):
        """New tensors start as NaN, and not as the right answer that an earlier case left there."""
        self.torch.use_deterministic_algorithms(True)
        try:
            yield
        finally:
            self.torch.use_deterministic_algorithms(False)

    def compare(self, results, expected, tolerance=1e-4):
        for got, wanted in zip(results, expected, strict=True):
            limit = TOLERANCE.get(str(got.dtype), tolerance) if got.is_floating_point() else 0
            step = int(got.dtype == self.torch.uint8)  # A near tie may round either way.
            if wrong := int((~got.double().isclose(wanted.double(), limit, limit + step)).sum()):
                worst = float((got.double() - wanted.double()).abs().max())
                raise WrongError(f"{wrong} of {got.numel()} values differ, by up to {worst}")

    def check(self, case):
        operator = self.parse(case["operator"])
        inputs = [
            self.array(entry).cpu().numpy() if expected.is_setting else self.array(entry)
            for expected, entry in zip(operator.inputs, case["inputs"], strict=True)
        ]
        with self.over_garbage():
            results = self.package.runtime.cuda.run(operator, inputs, None)
        self.compare(results, [*map(self.array, case["expected"])])

    def model(self, case):
        results = self.package.model()(*map(self.array, case["inputs"]))
        results, expected = (
            [*map(self.torch.from_dlpack, results)],
            [*map(self.array, case["expected"])],
        )
        if [x.shape for x in results] != [x.shape for x in expected]:
            raise WrongError(f"it finds {len(results[0])} objects, and not {len(expected[0])}")
        self.compare(results, expected, 1e-3)

    def scene(self, case):
        """The case's operator, its inputs and its answer, once the public call has given that."""
        operator, last = self.parse(case["operator"]), case["layout"] == "NHWC"
        if case["workload"] not in self.known:
            draw = self.torch.Generator().manual_seed(0)

            def random(shape):
                nchw = [shape[axis] for axis in (0, 3, 1, 2)] if last else shape
                return self.torch.randn(nchw, generator=draw).to(self.device)

            inputs = [self.array(e) if "file" in e else random(e["shape"]) for e in case["inputs"]]
            self.known[case["workload"]] = inputs, self.scenes.answer(operator, inputs), {}
        inputs, expected = (
            [a.permute(0, 2, 3, 1).contiguous() if last and a.ndim == 4 else a for a in arrays]
            for arrays in self.known[case["workload"]][:2]
        )
        with self.over_garbage():
            results = self.scenes.ours(operator, inputs)()
        # A gradient sums hundreds of terms, and torchvision takes them in another order.
        self.compare(
            results,
            expected,
            1e-3 if operator.pattern in ("pooling_backward", "points", "stagewise") else 1e-4,
        )
        return operator, inputs, results

    def timing(self, case):
        operator, inputs, results = self.scene(case)
        nchw, _, baselines = self.known[case["workload"]]
        if not baselines:
            # This copy moves as many bytes as reading the inputs once and writing the results once.
            size = sum(array.nbytes for array in (*inputs, *results)) // 2
            source, copy = self.torch.zeros(2, size, dtype=self.torch.uint8, device=self.device)
            baselines["copy"] = self.measure(lambda: copy.copy_(source))
            if baseline := self.scenes.theirs(operator, nchw):
                baselines["torchvision"] = self.measure(baseline)
        return {"ours": self.measure(self.scenes.ours(operator, inputs)), **baselines}

    def other_inputs(self, operator, inputs):
        """Inputs of the same shapes, and their results."""
        others = [
            array.flip(0) if n == len(inputs) - 1 else array for n, array in enumerate(inputs)
        ]
        return others, self.scenes.ours(operator, others)()

    def two_streams(self, case):
        """Calls that shared their scratch would spoil each other's results."""
        operator, inputs, expected = self.scene(case)
        pairs, cuda = [(inputs, expected), self.other_inputs(operator, inputs)], self.torch.cuda
        streams, outcomes = [cuda.Stream(), cuda.Stream()], []
        cuda.synchronize()
        for stream in streams if self.on_gpu else ():
            with cuda.stream(stream):
                cuda._sleep(10**8)  # Both queues fill before either starts.
        for _ in range(20 if self.on_gpu else 1):
            for stream, (given, wanted) in zip(streams, pairs, strict=True):
                with cuda.stream(stream):
                    outcomes.append((self.scenes.ours(operator, given)(), wanted))
        cuda.synchronize()
        for results, wanted in outcomes:
            self.compare(results, wanted, 0)

    def graph(self, case):
        """Capture fails on any wait for the device, and misses work on any other stream."""
        operator, inputs, _ = self.scene(case)
        others, expected = self.other_inputs(operator, inputs)
        captured = [array.clone() for array in inputs]
        call = self.scenes.ours(operator, captured)
        if self.on_gpu:
            graph = self.torch.cuda.CUDAGraph()
            with self.torch.cuda.graph(graph):
                results = call()
        for array, other in zip(captured, others, strict=True):
            array.copy_(other)
        if self.on_gpu:
            graph.replay()
        self.compare(results if self.on_gpu else call(), expected, 0)

    def new_thread(self, case):
        operator, inputs, expected = self.scene(case)
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            self.compare(thread.submit(self.scenes.ours(operator, inputs)).result(), expected, 0)

    def overhead(self, case):
        """The host's time for a call, its launches included."""
        operator, inputs, _ = self.scene(case)
        count = 50 if self.on_gpu else 1

        def microseconds(call):
            runs = timeit.repeat(call, self.torch.cuda.synchronize, number=count, repeat=5)
            return min(runs) / count * 1e6

        ours, theirs = (make(operator, inputs) for make in (self.scenes.ours, self.scenes.theirs))
        return {"host_us": microseconds(ours), "torchvision_host_us": microseconds(theirs)}

    def training(self, case):
        """`topi_ext.torch` under autograd, whose backward pass runs on a thread of its own."""
        operator, (grad, data, rois), expected = self.scene(case)
        pool = getattr(importlib.import_module("topi_ext.torch"), operator.forward.name)
        data = data.clone().requires_grad_()
        pool(data, rois, **self.scenes.torch_settings(operator)).backward(grad)
        self.compare([data.grad], expected, 0)

    def measure(self, call):
        warm_up, runs = (3, 30) if self.on_gpu else (1, 3)
        times = [self.microseconds(call) for _ in range(warm_up + runs)][warm_up:]
        low, median, high = statistics.quantiles(times, method="inclusive")
        return {"median_us": median, "quartiles_us": [low, high]}

    def microseconds(self, call):
        if not self.on_gpu:
            began = time.perf_counter()
            call()
            return (time.perf_counter() - began) * 1e6
        start, end = (self.torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.flush.zero_()
        start.record()
        call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) * 1e3
