"""`tf2torch doctor`."""

import importlib.metadata
import importlib.util
import json
import multiprocessing
import os
import platform
import resource
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any, NamedTuple

import typer
from rich import filesize

import tf2torch
from tf2torch.cli.inputs import JsonOption
from tf2torch.cli.output import DAMAGED, print_json, print_table, say
from tf2torch.runtime.ahead import map_ahead
from tf2torch.runtime.slots import thread_budget
from tf2torch.schema.image import jpeg
from tf2torch.storage.cache import cache_folder

# Each runs in a process of its own, so that a crash or a grabbed GPU cannot affect the report.
_PROBES = {
    "torch": """
import torch
gpus = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
result = {"version": torch.__version__, "cuda": torch.version.cuda, "gpus": gpus}""",
    "tensorflow": """
import tensorflow as tf
result = {"version": tf.__version__, "gpus": len(tf.config.list_physical_devices("GPU"))}""",
}
_EXTRAS = {
    "image": ("simplejpeg", "pillow"),
    "audio": ("soundfile", "soxr"),
    "video": ("av",),
    "arrow": ("pyarrow",),
    "s3": ("s3fs",),
    "gcs": ("gcsfs",),
    "http": ("aiohttp",),
    "array-record": ("array-record",),
}
_PATIENCE = 120


class Finding(NamedTuple):
    check: str
    found: str
    fix: str | None = None  # only for a problem


def doctor(as_json: JsonOption = False) -> None:
    """Check this machine for what breaks or slows loading, and say how to fix it."""
    results = list(map_ahead(_probe, _PROBES, len(_PROBES)))
    python = f"Python {platform.python_version()}, {platform.machine()}"
    findings = [Finding("tf2torch", f"{tf2torch.__version__}, on {python}"), *_torch(results[0])]
    findings += [*_tensorflow(results[1]), *_extras(), _jpeg_decoder(), *_system()]
    problems = [finding for finding in findings if finding.fix]
    if as_json:
        print_json({"ok": not problems, "findings": [finding._asdict() for finding in findings]})
    else:
        print_table(
            ("check", "", "found"),
            [(f.check, "problem" if f.fix else "ok", f.found) for f in findings],
        )
        for problem in problems:
            say(f"\n{problem.check}: {problem.fix}", "yellow")
    raise typer.Exit(DAMAGED if problems else 0)


def _probe(module: str) -> dict[str, Any] | str | None:
    """The probe's result, why it failed, or None if the module is not installed."""
    if importlib.util.find_spec(module) is None:
        return None
    code = f"{_PROBES[module]}\nimport json; print(); print(json.dumps(result))"
    try:
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=_PATIENCE)
    except subprocess.TimeoutExpired:
        return f"it hung for {_PATIENCE} seconds"
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"it exited with code {done.returncode}"
    return dict(json.loads(done.stdout.splitlines()[-1]))


def _torch(result: dict[str, Any] | str | None) -> Iterator[Finding]:
    if not isinstance(result, dict):
        fix: str | None = "Install it: pip install --force-reinstall torch"
        yield Finding("torch", result or "not installed", fix)
        return
    cuda = f"CUDA {result['cuda']}" if result["cuda"] else "no CUDA"
    yield Finding("torch", f"{result['version']}, {cuda}")
    fix = None
    if not result["gpus"] and os.path.exists("/dev/nvidiactl"):
        fix = (
            "There is an NVIDIA driver, but torch sees no GPU. Check CUDA_VISIBLE_DEVICES, and "
            "install a CUDA build of torch that the driver supports."
        )
    yield Finding("GPUs", ", ".join(result["gpus"]) or "none", fix)


def _tensorflow(result: dict[str, Any] | str | None) -> Iterator[Finding]:
    if result is None:
        yield Finding("TensorFlow", "not installed; only TFDataset and tf_transform need it")
    elif isinstance(result, str):
        yield Finding("TensorFlow", f"cannot be imported: {result}", "Reinstall or remove it.")
    elif result["gpus"] and os.environ.get("TF_FORCE_GPU_ALLOW_GROWTH") != "true":
        yield Finding(
            "TensorFlow",
            f"{result['version']}; would take the memory of {result['gpus']} GPU(s)",
            "Call tf2torch.configure_tensorflow() before any TensorFlow call of your own, or "
            "install tensorflow-cpu in place of tensorflow.",
        )
    else:
        yield Finding("TensorFlow", f"{result['version']}; would not take a GPU's memory")


def _extras() -> Iterator[Finding]:
    for extra, packages in _EXTRAS.items():
        try:
            found = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in packages)
        except importlib.metadata.PackageNotFoundError:
            found = f"not installed; if you need it: pip install 'tf2torch[{extra}]'"
        yield Finding(f"{extra} extra", found)


def _jpeg_decoder() -> Finding:
    if jpeg.IS_AVAILABLE:
        return Finding("libjpeg-turbo", "in use")
    advice = "for faster JPEGs, install its headers (libjpeg-dev), and then tf2torch again"
    return Finding("libjpeg-turbo", f"not in use; {advice}")


def _system() -> Iterator[Finding]:
    method = multiprocessing.get_all_start_methods()[0]
    note = (
        "Loader switches to forkserver once TensorFlow has run"
        if method == "fork"
        else "scripts need if __name__ == '__main__':"
    )
    yield Finding("start method", f"{method}; {note}")
    yield Finding("threads", f"{thread_budget()} for this process")
    if os.path.isdir("/dev/shm"):
        size = shutil.disk_usage("/dev/shm").total
        fix = (
            "A stock DataLoader's workers can run out. Run Docker with --shm-size=8g, or use "
            "Loader, which needs none."
        )
        yield Finding("shared memory", filesize.decimal(size), fix if size < 512 << 20 else None)
    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    fix = "Workers can run out of files, and shuffling many shards is slower. Run: ulimit -n 4096"
    yield Finding(
        "open-file limit", str(limit) if limit > 0 else "none", fix if 0 < limit < 1024 else None
    )
    try:
        cache_folder().mkdir(0o700, parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=cache_folder()).close()
        yield Finding("cache", str(cache_folder()))
    except OSError as error:
        fix = "Every run will scan the data again. Set TF2TORCH_CACHE to a writable folder."
        yield Finding("cache", f"{cache_folder()} cannot be written ({error.strerror})", fix)
