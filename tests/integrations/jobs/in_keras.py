import itertools

import keras
import pytest

from tests.integrations.jobs.common import ALL, buckets, dataset, epochs, of_all_ranks
from tests.support.helpers import flat
from tf2torch import Loader, ResidentLoader


class Echo(keras.Model):
    """Predicts each record's id, and its loss is the batch's mean id."""

    def __init__(self, seen):
        super().__init__()
        self.scale, self.note = self.add_weight((), "ones"), lambda ids: seen.append(ids)
        self.compile(keras.optimizers.SGD(0.0), "mae")

    def call(self, ids):
        return ids * self.scale

    def train_step(self, data):
        self.note(data[0][:, 0].long().tolist())
        return super().train_step(data)


def pair(batch):
    ids = batch["id"][:, None].float()
    return ids, 0 * ids


def fit(loader, count=3, **options):
    seen = []
    Echo(seen).fit(loader.as_dataloader(), epochs=count, shuffle=False, verbose=0, **options)
    return seen


def case_every_epoch_is_reshuffled_and_training_resumes_within_one():
    whole, steps = epochs(3), len(epochs(1))
    for make in [
        lambda: Loader(dataset(shuffle=True), transform=pair),
        lambda: ResidentLoader(dataset(), 25, shuffle=True, transform=pair),
    ]:
        loader, states = make(), []
        saver = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda step, logs, s=states, at=loader: s.append(at.state_dict())
        )
        held = Loader(dataset(), transform=pair).as_dataloader()
        assert fit(loader, callbacks=[saver], validation_data=held) == whole
        for step in (steps, steps + 1, 2 * steps - 1):
            resumed = make()
            resumed.load_state_dict(states[step - 1])
            assert fit(resumed, initial_epoch=resumed.epoch) == whole[step:], step


def case_several_steps_an_execution_resume_from_every_step():
    for step in range(1, len(epochs(1))):
        loader, seen = Loader(dataset(shuffle=True), transform=pair), []
        states = [loader.state_dict() for _ in itertools.islice(loader, step)]
        loader.load_state_dict(states[-1])
        model = Echo(seen)
        model.compile(keras.optimizers.SGD(0.0), "mae", steps_per_execution=2)
        model.fit(loader.as_dataloader(), epochs=2, shuffle=False, verbose=0)
        assert seen == epochs(2)[step:], step


def case_each_record_counts_once_and_predictions_are_in_order():
    model, batches = Echo([]), Loader(dataset(), transform=pair).as_dataloader()
    assert model.evaluate(batches, verbose=0) == pytest.approx(50)
    assert of_all_ranks(model.predict(batches, verbose=0)[:, 0].tolist()) == ALL


def case_buckets_train_and_each_of_their_records_counts_once():
    assert fit(Loader(buckets(shuffle=True), transform=pair)) == epochs(3, buckets)
    model, batches = Echo([]), Loader(buckets(), transform=pair).as_dataloader()
    assert model.evaluate(batches, verbose=0) == pytest.approx(50)
    assert sorted(of_all_ranks(model.predict(batches, verbose=0)[:, 0].tolist())) == ALL


def case_a_loader_without_a_length_runs_to_its_end():
    loader = Loader(dataset(index=False, rank=0, world_size=1), transform=pair)
    assert flat(fit(loader, 2)) == ALL * 2
