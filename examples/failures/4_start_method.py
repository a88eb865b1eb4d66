"""set_start_method("spawn") raises "context has already been set", or its workers die.

There is no need to call it. Each Loader can have its own start method, and lambdas work in all.
"""

import multiprocessing
import tempfile

import tf2torch

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        with tf2torch.TFRecordWriter(f"{folder}/numbers") as writer:
            for i in range(100):
                writer.write({"n": i})

        dataset = tf2torch.TFRecordDataset(folder, batch_size=10, transform=lambda b: 2 * b["n"])
        for method in multiprocessing.get_all_start_methods():
            loader = tf2torch.Loader(dataset, num_workers=2, multiprocessing_context=method)
            print(f"{method}: the sum is {sum(batch.sum().item() for batch in loader)}")
