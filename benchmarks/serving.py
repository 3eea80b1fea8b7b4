"""Start-up time, peak memory and throughput of a model and its baselines, in new processes."""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import threading
import time
from pathlib import Path

STARTED = time.perf_counter()
SECONDS = 5


def opened(engine, model, library, threads):
    """A function that runs the model on a dict of arrays. 0 threads stands for the default."""
    if engine == "onnxruntime":
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        session = onnxruntime.InferenceSession(model, options)
    else:
        import topi_ext

        is_library = engine == "load_model"
        session = (
            topi_ext.load_model(library, threads or None)
            if is_library
            else topi_ext.InferenceSession(model)
        )
    return session.get_inputs(), lambda feeds: session.run(None, feeds)


def feeds_for(shapes):
    import numpy as np

    draw = np.random.default_rng(0)
    return {name: draw.random(list(shape), "float32") for name, shape in shapes}


def first_result(engine, model, library):
    """The imports count. The peak is over three runs."""
    inputs, run = opened(engine, model, library, 0)
    feeds = feeds_for((x.name, x.shape) for x in inputs)
    run(feeds)
    seconds = time.perf_counter() - STARTED
    run(feeds), run(feeds)
    return {"seconds": seconds, "MiB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}


def throughput(engine, model, library):
    """Two callers with a thread each; OpenVINO in its throughput mode, on two threads."""
    if engine == "OpenVINO":
        import openvino

        config = {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
        compiled = openvino.Core().compile_model(
            model, "CPU", config | {"INFERENCE_NUM_THREADS": 2}
        )
        feeds = feeds_for((x.any_name, x.shape) for x in compiled.inputs)
        count = max(compiled.get_property("OPTIMAL_NUMBER_OF_INFER_REQUESTS"), 2)
        calls = [compiled.create_infer_request().infer for _ in range(count)]
    else:
        inputs, run = opened(engine, model, library, 1)
        feeds, calls = feeds_for((x.name, x.shape) for x in inputs), [run, run]
    rates = []

    def serve(call):
        call(feeds)
        start, frames = time.perf_counter(), 0
        while time.perf_counter() < start + SECONDS:
            call(feeds)
            frames += 1
        rates.append(frames / (time.perf_counter() - start))

    callers = [threading.Thread(target=serve, args=(call,)) for call in calls]
    for step in (threading.Thread.start, threading.Thread.join):
        for caller in callers:
            step(caller)
    return {"frames a second": sum(rates)}


MEASURES = {
    "first_result": ("load_model", "InferenceSession", "onnxruntime"),
    "throughput": ("load_model", "OpenVINO", "onnxruntime"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX file whose inputs are float32 and fixed")
    parser.add_argument("library", type=Path, help="what `topi-ext compile --abi c` made of it")
    parser.add_argument("--only", choices=MEASURES)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        measure = globals()[arguments.only]
        print(json.dumps(measure(arguments.child, arguments.model, arguments.library)))
        return
    for name in [arguments.only] if arguments.only else MEASURES:
        command = [sys.executable, __file__, arguments.model, arguments.library, "--only", name]
        rounds = [
            [json.loads(subprocess.check_output([*command, "--child", x])) for x in MEASURES[name]]
            for _ in range(3)
        ]
        for engine, rows in zip(MEASURES[name], zip(*rounds, strict=True), strict=True):
            medians = (f"{statistics.median(row[x] for row in rows):.3g} {x}" for x in rows[0])
            print(f"{name}, {engine}: {', '.join(medians)}")


if __name__ == "__main__":
    main()
