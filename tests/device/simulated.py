"""Stands in for CUDA's streams and caching allocator, in their least forgiving legal order.

Work runs only when a stream that waits for it, or a synchronisation, forces it. A stream that
reuses freed memory runs ahead of any pending compute.
"""

import contextlib
import threading
import weakref

import torch

RUBBISH = 77


class Stream:
    def __init__(self, *_):
        self.work, self.done = [], 0

    def run(self, until=None):
        while self.done < (len(self.work) if until is None else until):
            self.done += 1
            self.work[self.done - 1]()

    def wait_event(self, event):
        self.work.append(lambda: event.stream.run(event.position))


class Event:
    def record(self, stream):
        self.stream, self.position = stream, len(stream.work)


class SimulatedCuda:
    def __init__(self, monkeypatch):
        self.compute, self.local = Stream(), threading.local()
        self.pinned, self.protected, self.copies, self.staged = {}, set(), 0, 0
        self.memory_of, self.reusing = {}, set()
        to, empty = torch.Tensor.to, torch.empty

        def fake_empty(*arguments, pin_memory=False, **options):
            return (
                self.pin(empty(*arguments, **options))
                if pin_memory
                else empty(*arguments, **options)
            )

        def fake_pin(tensor):
            if tensor.data_ptr() in self.pinned:
                return tensor
            self.staged += 1
            return self.pin(tensor.clone())

        def fake_to(tensor, *arguments, **options):
            if arguments != (torch.device("cuda", 0),):
                return to(tensor, *arguments, **options)
            assert options == {"non_blocking": True} and tensor.data_ptr() in self.pinned
            self.copies += 1
            return self.later(tensor.detach())

        def fake_split(tensor, sizes):
            self.protected.add(tensor.data_ptr())  # only the side stream ever uses this one
            return [self.later(part) for part in tensor.split(sizes)]

        replacements = {
            torch: {"empty": fake_empty, "split_with_sizes_copy": fake_split},
            torch.Tensor: {
                "to": fake_to,
                "pin_memory": fake_pin,
                "record_stream": lambda t, s: self.record_stream(t, s),
            },
            torch.cuda: {
                "is_available": lambda: True,
                "set_device": lambda device: None,
                "current_stream": lambda device: self.stream(),
                "stream": self.on,
                "Stream": Stream,
                "Event": Event,
            },
        }
        for owner, names in replacements.items():
            for name, value in names.items():
                monkeypatch.setattr(owner, name, value)

    def pin(self, tensor):
        self.pinned[tensor.data_ptr()] = tensor
        return tensor

    def stream(self):
        return getattr(self.local, "stream", self.compute)

    @contextlib.contextmanager
    def on(self, stream):
        self.local.stream = stream
        yield
        self.local.stream = self.compute

    def later(self, source):
        """Device memory: rubbish until its stream gets to the copy, and after it is freed."""
        memory = torch.full_like(source, RUBBISH).numpy()
        values, handle = source.numpy(), memory[...]
        self.stream().work.append(lambda: memory.__setitem__(..., values))
        weakref.finalize(handle, self.free, memory, self.stream())
        tensor = torch.from_numpy(handle)
        self.memory_of[tensor.data_ptr()] = memory
        return tensor

    def free(self, memory, stream):
        if memory.ctypes.data not in self.protected:
            # The allocator reuses it for the side stream, which owes compute no wait.
            stream.work.append(lambda: memory.fill(RUBBISH))
            self.reusing.add(stream)

    def record_stream(self, tensor, stream):
        if stream is self.compute:
            self.protected.add(tensor.data_ptr())

    def synchronize(self):
        for stream in [*self.reusing, self.compute]:
            stream.run()

    def launch(self, tensor, results):
        """A kernel that reads `tensor`, which like a real one holds no reference to it."""
        memory, shape = self.memory_of[tensor.data_ptr()], tensor.shape
        self.compute.work.append(lambda: results.append(memory.reshape(shape).tolist()))
