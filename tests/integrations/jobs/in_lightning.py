import collections
import logging

import lightning
import pytest
import torch
import torchmetrics
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, DistributedSampler
from torchdata.stateful_dataloader import StatefulDataLoader

from tests.integrations.jobs.common import (
    ALL,
    PACKED,
    WORLD,
    barrier,
    buckets,
    dataset,
    epochs,
    of_all_ranks,
    packs,
    warnings_with,
)
from tests.support.helpers import flat, steps_of
from tf2torch import Loader, Ragged, ResidentLoader

logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)

# For a plain value, Lightning divides by the ranks' mean number of rows, rounded down.
LOGGED = [pytest.approx({"mean": 50, "plain": sum(ALL) / WORLD / (101 // WORLD)})]
MAKERS = {
    "loader": lambda **options: Loader(dataset(**options)),
    "resident": lambda **options: ResidentLoader(dataset(), 25, **options),
}


class Model(lightning.LightningModule):
    def __init__(self, asks_for_steps=True):
        super().__init__()
        self.mean = torchmetrics.MeanMetric()
        self.asks_for_steps = asks_for_steps  # which makes Lightning set up the loaders early
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), collections.defaultdict(list)

    def training_step(self, batch):
        self.seen["fit"].append(batch["id"].flatten().tolist())
        return self.weight.sum()

    def validation_step(self, batch):
        self.seen["validate"] += batch["id"].tolist()
        self.mean.update(batch["id"])
        self.log_dict({"mean": self.mean, "plain": batch["id"].float().mean()}, sync_dist=True)

    test_step = validation_step

    def predict_step(self, batch):
        return batch["id"]

    def configure_optimizers(self):
        self.planned = self.asks_for_steps and self.trainer.estimated_stepping_batches
        return torch.optim.SGD(self.parameters(), 0.1)


def trainer(devices=WORLD, **options):
    quiet = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    options = {"max_epochs": 2, "enable_checkpointing": "callbacks" in options, **options}
    return lightning.Trainer(accelerator="cpu", devices=devices, **quiet, **options)


def case_both_loaders_train_validate_test_and_predict_from_a_data_module():
    for make in MAKERS.values():

        class Data(lightning.LightningDataModule):
            def train_dataloader(self, make=make):
                return make(shuffle=True)

            def val_dataloader(self, make=make):
                return make()

            test_dataloader = predict_dataloader = val_dataloader

        job, model = trainer(num_sanity_val_steps=0), Model()
        job.fit(model, datamodule=Data())
        assert (model.seen["fit"], model.planned) == (epochs(2), len(epochs(2)))
        assert sorted(of_all_ranks(model.seen["validate"])) == sorted(ALL * 2)
        for stage in (job.validate, job.test):
            assert stage(model, datamodule=Data(), verbose=False) == LOGGED
        assert of_all_ranks(torch.cat(job.predict(model, datamodule=Data())).tolist()) == ALL


def case_a_batch_that_starts_with_a_ragged_is_weighted_by_its_rows():
    loader = Loader(dataset(features=["some", "id"]))
    assert isinstance(next(iter(next(iter(loader)).values())), Ragged)
    with warnings_with("ambiguous") as warned:
        assert trainer().validate(Model(), loader, verbose=False) == LOGGED
    assert not warned


def case_training_resumes_from_any_checkpoint_beside_a_validation_loader():
    whole, steps = epochs(2), len(epochs(1))
    for name, make in MAKERS.items():
        saver = ModelCheckpoint(name, "{step}", every_n_train_steps=1, save_top_k=-1)
        trainer(callbacks=[saver]).fit(Model(), make(shuffle=True), make())
        for step in (2, steps, steps + 1):
            for asks, limit in [(True, {}), (False, {}), (True, {"max_steps": 2 * steps})]:
                path, model = f"{name}/step={step}.ckpt", Model(asks)
                with warnings_with("goes back") as warned:
                    trainer(**limit).fit(model, make(shuffle=True), make(), ckpt_path=path)
                assert (model.seen["fit"], warned) == (whole[step:], []), (name, step, asks, limit)


def case_a_stop_at_max_steps_resumes_from_a_checkpoint_of_that_step():
    saver = ModelCheckpoint("stopped", "{step}", every_n_train_steps=2)
    trainer(max_steps=2, callbacks=[saver]).fit(Model(), Loader(dataset(shuffle=True)))
    trainer().fit(model := Model(), Loader(dataset(shuffle=True)), ckpt_path="stopped/step=2.ckpt")
    assert model.seen["fit"] == epochs(2)[2:]


def case_a_checkpoint_from_after_a_stop_at_max_steps_continues_again_and_again():
    whole, steps = epochs(4), len(epochs(1))
    for asks in (True, False):
        seen, path = [], None
        for stop in (2, steps + 1, 2 * steps, 3 * steps + 1):
            job, model = trainer(max_steps=stop, max_epochs=-1), Model(asks)
            job.fit(model, Loader(dataset(shuffle=True)), ckpt_path=path)
            job.save_checkpoint(path := "ended.ckpt")
            seen += model.seen["fit"]
        assert seen == whole[: 3 * steps + 1], asks


def case_a_shorter_loader_that_it_cycles_and_a_limited_one_resume_as_they_would_have_run():
    class Both(Model):
        def training_step(self, batches):
            return super().training_step({"id": torch.cat([batch["id"] for batch in batches])})

    def loaders():
        return [Loader(dataset(size, shuffle=True)) for size in (12, 40)]

    for name, limit in [("cycled", {}), ("limited", {"limit_train_batches": 2})]:
        saver = ModelCheckpoint(name, "{step}", every_n_train_steps=1, save_top_k=-1)
        trainer(callbacks=[saver], **limit).fit(whole := Both(), loaders())
        for step in range(1, min(7, len(whole.seen["fit"]))):
            trainer(**limit).fit(model := Both(), loaders(), ckpt_path=f"{name}/step={step}.ckpt")
            assert model.seen["fit"] == whole.seen["fit"][step:], (name, step)


def case_a_resumed_epoch_that_it_ends_early_goes_on_in_its_next():
    if WORLD > 1:
        return
    saver = ModelCheckpoint("resized", "{step}", every_n_train_steps=2)
    trainer(max_steps=2, callbacks=[saver]).fit(Model(), Loader(dataset(10)))
    half = Loader(dataset(10, rank=0, world_size=2))  # 6 steps an epoch, of which 5 are left
    trainer().fit(model := Model(), half, ckpt_path="resized/step=2.ckpt")
    assert flat(model.seen["fit"]) == list(range(20, 61))


def case_buckets_and_packs_train_resume_validate_and_predict():
    for make, values in [(buckets, ALL), (packs, PACKED)]:
        whole, model = epochs(2, make), Model()
        saver = ModelCheckpoint(make.__name__, "{step}", every_n_train_steps=2, save_top_k=-1)
        (job := trainer(callbacks=[saver])).fit(model, Loader(make(shuffle=True)))
        assert (model.seen["fit"], model.planned) == (whole, len(whole))
        path, model = f"{make.__name__}/step=2.ckpt", Model()
        trainer().fit(model, Loader(make(shuffle=True)), ckpt_path=path)
        assert model.seen["fit"] == whole[2:]
        predicted = torch.cat(job.predict(model, Loader(make()))).flatten().tolist()
        assert sorted(of_all_ranks(predicted)) == sorted(values)
    assert job.validate(model, Loader(buckets()), verbose=False) == LOGGED


def case_single_records_in_a_stock_dataloaders_workers_all_count():
    model, loaders = (
        Model(),
        [DataLoader(dataset(None, features=["id"]), 8, num_workers=3) for _ in "ab"],
    )
    trainer(max_epochs=1, num_sanity_val_steps=0).fit(model, *loaders)
    assert of_all_ranks(flat(model.seen["fit"])) == of_all_ranks(model.seen["validate"]) == ALL


def case_a_stock_dataloader_is_reshuffled_even_if_each_epoch_is_cut_short():
    steps = len(epochs(1))
    for options in ({}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}):
        for limit in (steps, 2):
            loader = DataLoader(dataset(shuffle=True), batch_size=None, **options)
            trainer(limit_train_batches=limit).fit(model := Model(), loader)
            assert model.seen["fit"] == epochs(1)[:limit] + epochs(2)[steps:][:limit]


def case_other_sources_resume_at_an_epochs_end_and_within_one():
    whole, steps = epochs(3), len(epochs(1))

    class Unsized(Loader):
        def __len__(self):
            raise TypeError

    for make, stops in [
        (lambda data: DataLoader(data, None), []),
        (lambda data: DataLoader(data, None, num_workers=1), []),
        (lambda data: Loader(StatefulDataLoader(data, None)), [steps, steps + 1]),
        (Unsized, [1, steps + 1]),
    ]:
        saver = ModelCheckpoint(
            "other", "{step}", every_n_train_steps=1, save_top_k=-1, enable_version_counter=False
        )
        (job := trainer(callbacks=[saver])).fit(Model(False), make(dataset(shuffle=True)))
        job.save_checkpoint(f"other/step={2 * steps}.ckpt")
        for step in (*stops, 2 * steps):
            path, model = f"other/step={step}.ckpt", Model(False)
            trainer(max_epochs=3).fit(model, make(dataset(shuffle=True)), ckpt_path=path)
            assert model.seen["fit"] == whole[step:], (make, step)


def case_a_wrapped_dataloader_is_reshuffled():
    wrapped = Loader(DataLoader(dataset(shuffle=True), batch_size=None))
    trainer().fit(model := Model(), wrapped)
    assert model.seen["fit"] == epochs(2)
    records = torch.utils.data.Subset(dataset(features=["id"]).records, range(100))
    sampler = DistributedSampler(records) if WORLD > 1 else None
    trainer().fit(model := Model(), Loader(DataLoader(records, 25, sampler=sampler)))
    assert sorted(of_all_ranks(flat(model.seen["fit"]))) == sorted(ALL[:100] * 2)


def case_fabric_reshuffles_saves_and_resumes_within_a_later_epoch():
    fabric = lightning.Fabric(accelerator="cpu", devices=WORLD)
    fabric.launch()
    loader, seen = Loader(dataset(shuffle=True)), []
    batches = fabric.setup_dataloaders(loader.as_dataloader())
    for _ in range(3):
        for batch in batches:
            seen.append(batch["id"].tolist())
            if len(seen) == len(batches) + 2:
                fabric.save("fabric.ckpt", {"loader": batches})
    barrier()
    resumed = fabric.setup_dataloaders(Loader(dataset(shuffle=True)).as_dataloader())
    fabric.load("fabric.ckpt", {"loader": resumed})
    assert (seen, steps_of(resumed) + steps_of(resumed)) == (epochs(3), seen[len(batches) + 2 :])
    in_order = fabric.setup_dataloaders(Loader(dataset()).as_dataloader())
    assert of_all_ranks(flat(steps_of(in_order))) == ALL


def under_its_own_launcher():
    loader, model = Loader(dataset(shuffle=True)), Model()
    length = len(loader)
    next(iter(loader))
    trainer(devices=2, max_epochs=1).fit(model, loader)
    assert of_all_ranks([(length, len(loader), model.planned)]) == [(5, 3, 3)] * 2
    assert sorted(of_all_ranks(flat(model.seen["fit"]))) == ALL
