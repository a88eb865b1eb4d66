"""Stands in for CUDA's streams and caching allocator, in their least forgiving legal order.

Work runs only when a stream that waits for it, or a synchronisation, forces it. A stream that
reuses freed memory runs ahead of any pending compute. This is just enough to check the order of
the hand-over with a CPU build of torch. Everything else is in tests/cuda.
"""

import contextlib
import weakref

import torch

RUBBISH = 77


class Stream:
    def __init__(self):
        self.work, self.done = [], 0

    def run(self, until=None):
        while self.done < (len(self.work) if until is None else until):
            self.done += 1
            self.work[self.done - 1]()

    def wait_event(self, event):
        self.work.append(lambda: event.stream.run(event.position))


class Event:
    def __init__(self, blocking):
        pass

    def record(self, stream):
        self.stream, self.position = stream, len(stream.work)

    def synchronize(self):
        """Left out, so that no wait on the host can hide a missing one on the device."""


class SimulatedCuda:
    def __init__(self, monkeypatch):
        self.compute, self.side = Stream(), Stream()
        self.memory_of, self.protected = {}, set()
        monkeypatch.setattr("tf2torch.device.transfer.side_stream", lambda _: self.side)
        monkeypatch.setattr("tf2torch.device.transfer._stage", torch.clone)
        monkeypatch.setattr(torch.Tensor, "to", lambda tensor, *_, **__: self.copy(tensor))
        monkeypatch.setattr(torch.Tensor, "record_stream", lambda t, s: self.record_stream(t, s))
        replacements = {
            "is_available": lambda: True,
            "set_device": lambda _: None,
            "set_stream": lambda _: None,
            "current_stream": lambda _: self.compute,
            "stream": contextlib.nullcontext,
            "device": contextlib.nullcontext,
            "Event": Event,
        }
        for name, value in replacements.items():
            monkeypatch.setattr(torch.cuda, name, value)

    def copy(self, source):
        """Device memory: rubbish until the side stream gets to the copy, and after it is freed."""
        memory = torch.full_like(source, RUBBISH).numpy()
        values, handle = source.numpy(), memory[...]
        self.side.work.append(lambda: memory.__setitem__(..., values))
        weakref.finalize(handle, self.free, memory)
        tensor = torch.from_numpy(handle)
        self.memory_of[tensor.data_ptr()] = memory
        return tensor

    def free(self, memory):
        if memory.ctypes.data not in self.protected:
            # The allocator reuses it for the side stream, which owes compute no wait.
            self.side.work.append(lambda: memory.fill(RUBBISH))
            self.side.run()

    def record_stream(self, tensor, stream):
        if stream is self.compute:
            self.protected.add(tensor.data_ptr())

    def launch(self, tensor, results):
        """A kernel that reads `tensor`, which like a real one holds no reference to it."""
        memory = self.memory_of[tensor.data_ptr()]
        self.compute.work.append(lambda: results.append(memory.tolist()))
