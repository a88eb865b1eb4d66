"""Copy rate and overlap on a real CUDA device. Needs no TensorFlow: python -m benchmarks.gpu"""

import time

import torch

import tf2torch

BATCHES, BATCH_BYTES = 100, 64 << 20


def seconds_of(loop):
    loop()
    torch.cuda.synchronize()
    start = time.perf_counter()
    loop()
    torch.cuda.synchronize()
    return time.perf_counter() - start


def measure():
    pageable = torch.ones(BATCH_BYTES, dtype=torch.uint8)
    pinned, target = pageable.pin_memory(), pageable.cuda()
    gigabytes = BATCHES * BATCH_BYTES / 1e9
    link = seconds_of(lambda: [target.copy_(pinned, non_blocking=True) for _ in range(BATCHES)])
    copying = seconds_of(lambda: sum(1 for _ in tf2torch.Loader([pinned] * BATCHES)))
    staging = seconds_of(lambda: sum(1 for _ in tf2torch.Loader([pageable] * BATCHES)))

    # A step half as long again as the slowest copy, which perfect overlap would hide entirely.
    cycles = int(1.5 * staging / BATCHES * 10**8 / seconds_of(lambda: torch.cuda._sleep(10**8)))  # noqa: SLF001

    def train(batches):
        for batch in batches:
            torch.cuda._sleep(cycles)  # noqa: SLF001
            batch[0].item()

    alone = seconds_of(lambda: train([target] * BATCHES))
    return {
        "link GB/s": gigabytes / link,
        "Loader GB/s, pinned": gigabytes / copying,
        "Loader GB/s, pageable": gigabytes / staging,
        "GPU busy, copying in the loop": alone
        / seconds_of(lambda: train(pageable.cuda() for _ in range(BATCHES))),
        "GPU busy, Loader": alone
        / seconds_of(lambda: train(tf2torch.Loader([pageable] * BATCHES))),
    }


if __name__ == "__main__":
    print(torch.cuda.get_device_name())
    for name, figure in measure().items():
        print(f"{name}: {figure:.2f}")
