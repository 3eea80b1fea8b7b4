"""Check every kernel in this kit, time the workloads, and write the results as JSON."""

import argparse
import json
import multiprocessing
import sys
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent


def serve(device, connection):
    import worker

    worker.serve(device, connection)


class Worker:
    """A process that runs the cases. A faulty kernel spoils its CUDA context, or ends it."""

    def __init__(self, device):
        context = multiprocessing.get_context("spawn")
        self.connection, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(device, theirs), daemon=True)
        self.process.start()
        theirs.close()

    def answer(self, seconds):
        try:
            if self.connection.poll(seconds):
                return self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join(5)
            return {"status": "crashed", "error": f"exit status {self.process.exitcode}"}
        return {"status": "timed out", "error": f"no answer in {seconds:.0f} s"}

    def stop(self):
        self.process.kill()
        self.process.join(5)


def run_cases(manifest, report, seconds, case_seconds):
    """Yields each case's result. Once time is up, or no worker starts, the rest are not run."""
    deadline, worker, obstacle = time.monotonic() + seconds, None, None
    for case in manifest["cases"]:
        if time.monotonic() > deadline:
            obstacle = obstacle or "out of time"
        if worker is None and not obstacle:
            worker = Worker(manifest["device"])
            report["machine"] = worker.answer(deadline - time.monotonic())
            obstacle = report["machine"].get("error")
        if obstacle:
            result = {"status": "not run", "error": obstacle}
        else:
            worker.connection.send(case)
            result = worker.answer(min(case_seconds, max(deadline - time.monotonic(), 1)))
            if result["status"] not in ("passed", "wrong"):
                worker.stop()
                worker = None
        shown = ("name", "kind", "workload", "layout", "tiles", "default")
        yield {**{key: case[key] for key in shown if key in case}, **result}
    if worker:
        worker.stop()


def summarise(results):
    """For each workload and layout: the default tiles and the best, beside the baselines."""
    groups = {}
    for result in results:
        if result["kind"] == "timing" and result["status"] == "passed":
            groups.setdefault(f"{result['workload']} {result['layout']}", []).append(result)
    summary = {}
    for name, group in groups.items():
        best = min(group, key=lambda result: result["ours"]["median_us"])
        times = {
            "default": next((result["ours"] for result in group if result["default"]), None),
            "best": best["ours"],
            "torchvision": best.get("torchvision"),
            "copy": best["copy"],
        }
        row = {f"{key}_us": value["median_us"] for key, value in times.items() if value}
        for key in ("default", "best"):
            if times[key] and times["torchvision"]:
                row[f"{key}_speedup"] = row["torchvision_us"] / row[f"{key}_us"]
        summary[name] = {**row, "best_tiles": best["tiles"]}
    return summary


def show(summary):
    columns = ("default_us", "best_us", "torchvision_us", "copy_us", "default_speedup")
    print(" " * 26 + "".join(f"{column:>16}" for column in columns))
    for name, row in summary.items():
        print(f"{name:26}" + "".join(f"{row[c]:16.1f}" if c in row else " " * 16 for c in columns))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("gpu-kit.json"))
    parser.add_argument("--seconds", type=float, default=450, help="the limit for the whole run")
    parser.add_argument("--case-seconds", type=float, default=60, help="the limit for one case")
    arguments = parser.parse_args()
    manifest = json.loads((HERE / "manifest.json").read_text())
    results = []
    report = {"device": manifest["device"], "arch": manifest["arch"], "results": results}
    for result in run_cases(manifest, report, arguments.seconds, arguments.case_seconds):
        results.append(result)
        if result["status"] not in ("passed", "not run"):
            print(f"{result['name']}: {result['status']}: {result['error']}", flush=True)
        report["summary"] = summarise(results)
        arguments.output.write_text(json.dumps(report, indent=1))  # An interrupted run keeps these.
    show(report["summary"])
    for result in results:
        if "host_us" in result:
            times = f"{result['host_us']:.0f} us, torchvision {result['torchvision_host_us']:.0f}"
            print(f"{result['name']}: {times}")
    for reason in {result["error"] for result in results if result["status"] == "not run"}:
        print(f"Some cases were not run: {reason}")
    passed = sum(result["status"] == "passed" for result in results)
    print(f"{passed} of {len(results)} cases passed on {manifest['device']}: {arguments.output}")
    return passed != len(results)


if __name__ == "__main__":
    sys.exit(main())
