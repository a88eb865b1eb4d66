import json

from tests.helpers import flat, numbered, script, steps_of, torchrun
from tf2torch import Loader, TFRecordDataset


def reference(data, rank, epochs):
    loader = Loader(TFRecordDataset(data, batch_size=8, shuffle=True, rank=rank, world_size=2))
    return flat(steps_of(loader) for _ in range(epochs))


def test_lightning_shards_once_reshuffles_and_resumes_from_any_checkpoint(tmp_path):
    code = """
        import gc, json, sys, lightning, torch, torch.distributed.nn, tf2torch
        from lightning.pytorch.callbacks import ModelCheckpoint

        folder = sys.argv[1]

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

            def training_step(self, batch):
                self.seen.append(batch["id"].tolist())
                return self.weight.sum()

            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        def fit(checkpoint=None, wrap=lambda dataset: dataset, **options):
            loader = tf2torch.Loader(
                wrap(tf2torch.TFRecordDataset(folder + "/data", batch_size=8, shuffle=True))
            )
            saver = ModelCheckpoint(
                folder + "/saved", "{step}", every_n_train_steps=1, save_top_k=-1
            )
            trainer = lightning.Trainer(
                accelerator="cpu",
                devices=2,
                strategy="ddp",
                max_epochs=3,
                logger=False,
                enable_progress_bar=False,
                callbacks=[saver],
            )
            trainer.fit(
                model := Model(),
                loader,
                ckpt_path=checkpoint and f"{folder}/saved/step={checkpoint}.ckpt",
            )
            return model.seen

        runs = [
            fit(),
            fit(3),
            fit(7),
            fit(10),
            fit(wrap=lambda d: torch.utils.data.DataLoader(d, batch_size=None)),
        ]
        json.dump(runs, open(f"{folder}/rank-{torch.distributed.get_rank()}", "w"))
        gc.collect()
        torch.distributed.destroy_process_group()
    """
    data = numbered(tmp_path / "data", [50, 31, 20])
    torchrun(2, script(tmp_path, code), tmp_path)
    for rank in range(2):
        whole = reference(data, rank, 3)
        assert json.loads((tmp_path / f"rank-{rank}").read_text()) == [
            whole,
            whole[3:],
            whole[7:],
            whole[10:],
            whole,
        ]


def test_accelerate_shards_once_and_refuses_to_shard_twice(tmp_path):
    code = """
        import json, sys, accelerate, torch.distributed.nn, tf2torch
        from torch.utils.data import DataLoader
        from tests.helpers import ids_of, steps_of

        folder = sys.argv[1]

        def dataset(**options):
            return tf2torch.TFRecordDataset(folder + "/data", ["id"], shuffle=True, **options)

        if __name__ == "__main__":
            spawned = DataLoader(
                dataset(batch_size=8),
                batch_size=None,
                num_workers=1,
                multiprocessing_context="spawn",
            )
            accelerator = accelerate.Accelerator(cpu=True)
            loader = accelerator.prepare(tf2torch.Loader(dataset(batch_size=8)))
            result = {"steps": steps_of(loader) + steps_of(loader), "refused": []}
            for dispatch in (True, False):
                accelerator.dataloader_config.dispatch_batches = dispatch
                try:
                    list(accelerator.prepare(DataLoader(dataset(), batch_size=8)))
                except ValueError as error:
                    result["refused"].append("tf2torch.Loader" in str(error))
            result["whole"] = ids_of(
                accelerator.prepare(DataLoader(dataset(rank=0, world_size=1), batch_size=8))
            )
            import os

            del os.environ["RANK"], os.environ["WORLD_SIZE"]  # so only the process group can tell
            result["spawned"] = steps_of(spawned)
            json.dump(result, open(f"{folder}/rank-{accelerator.process_index}", "w"))
            torch.distributed.destroy_process_group()
    """
    data = numbered(tmp_path / "data", [50, 31, 20])
    torchrun(2, script(tmp_path, code), tmp_path)
    results = [json.loads((tmp_path / f"rank-{rank}").read_text()) for rank in range(2)]
    for rank, result in enumerate(results):
        assert (result["steps"], result["refused"]) == (reference(data, rank, 2), [True, True])
        assert result["spawned"] == reference(data, rank, 1)
    assert set(results[0]["whole"] + results[1]["whole"]) == set(range(101))
