import os

import numpy as np
import pytest
import torch
import transformers
from torch.utils.data import DataLoader

from tests.integrations.jobs.common import (
    ALL,
    PACKED,
    RANK,
    WORLD,
    barrier,
    buckets,
    dataset,
    epochs,
    packs,
    warnings_with,
)
from tests.support.helpers import flat, steps_of
from tf2torch import Loader, ResidentLoader
from tf2torch.integrations.transformers import Trainer

transformers.logging.set_verbosity_error()
TINY = {
    "vocab_size": 16,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 1,
}


class Echo(torch.nn.Module):
    """Predicts each record's id, and its loss is the batch's mean id."""

    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, id, labels=None):
        self.seen += [id.flatten().tolist()] if self.training else []
        return {"loss": id.float().mean() * self.weight[0], "logits": id[:, None] * 1.0}


def labelled(batch):
    return {**batch, "label": -batch["id"]}


def trainer(model, data=None, kind=Trainer, options=None, **arguments):
    arguments = {"output_dir": "transformers", "save_strategy": "no", **arguments}
    args = transformers.TrainingArguments(
        use_cpu=True, report_to=[], disable_tqdm=True, num_train_epochs=2, **arguments
    )
    job = kind(model, args, train_dataset=data, **options or {})
    job.remove_callback(transformers.PrinterCallback)
    return job


def case_training_reshuffles_evaluates_and_resumes_from_any_checkpoint():
    def job(data, **arguments):
        options = {"eval_dataset": {"held": dataset(transform=labelled)}}
        return trainer(Echo(), data, options=options, learning_rate=0, **arguments)

    whole, steps = epochs(2), len(epochs(1))
    first = job(dataset(shuffle=True), save_strategy="steps", save_steps=1, eval_strategy="epoch")
    first.train()
    barrier()
    assert (first.model.seen, first.num_examples(first.get_train_dataloader())) == (whole, 101)
    losses = [log["eval_held_loss"] for log in first.state.log_history if "eval_held_loss" in log]
    assert losses == pytest.approx([50, 50])
    for step in (2, steps, steps + 1):
        read = []
        resumed = job(dataset(shuffle=True, transform=lambda b, read=read: read.append(1) or b))
        resumed.train(f"transformers/checkpoint-{step}")
        assert (resumed.model.seen, len(read)) == (whole[step:], len(whole) - step)
    with warnings_with("Resume with the same ranks") as warned:
        (resized := job(dataset(10, shuffle=True))).train("transformers/checkpoint-1")
    assert len(warned) == 1
    assert not set(flat(resized.model.seen[:2])) & set(flat(whole[:1]))
    barrier()
    if RANK == 0:  # as the stock Trainer would have left it
        os.remove(f"transformers/checkpoint-{steps + 1}/tf2torch_state.pt")
    barrier()
    (skipping := job(dataset(shuffle=True))).train(f"transformers/checkpoint-{steps + 1}")
    assert skipping.model.seen == whole[steps + 1 :]


def case_accumulated_steps_resume_with_a_resident_loader():
    def job(**arguments):
        loader = ResidentLoader(dataset(), 25, shuffle=True)
        options = {"gradient_accumulation_steps": 2, "output_dir": "accumulated"}
        return trainer(Echo(), loader, **options, **arguments)

    (first := job(save_strategy="steps", save_steps=1)).train()
    barrier()
    (resumed := job()).train("accumulated/checkpoint-1")
    assert (first.model.seen, resumed.model.seen) == (epochs(2), epochs(2)[2:])
    assert resumed.model.weight.item() == first.model.weight.item()


def case_each_record_counts_once_and_predictions_are_in_the_records_order():
    def metrics(found):
        assert found.predictions[:, 0].tolist() == (-found.label_ids).tolist() == ALL
        assert found.losses.shape == (101,)
        return {"count": len(found.predictions)}

    job = trainer(Echo(), options={"compute_metrics": metrics}, include_for_metrics=["loss"])
    for batch_size in (25, 1):  # with 1, a rank repeats a record
        found = job.predict(dataset(batch_size, transform=labelled))
        assert found.predictions[:, 0].tolist() == (-found.label_ids).tolist() == ALL
        assert (found.metrics["test_loss"], found.metrics["test_count"]) == (pytest.approx(50), 101)
    assert job.evaluate(dataset(transform=labelled))["eval_count"] == 101


def case_each_result_is_in_order_whatever_its_number_of_rows():
    class Bag(torch.nn.Linear):
        def forward(self, values, id, labels=None, return_loss=True):
            return {"loss": id.float().mean(), "logits": id[:, None], "of_values": values}

    def bags(batch):
        return {"values": batch["some"].values, **labelled(batch)}

    def metrics(found):
        return {"in_order": found.predictions[1].tolist() == found.inputs.tolist() == PACKED[:-2]}

    model = Bag(1, 1)
    model.main_input_name = "values"
    job = trainer(model, options={"compute_metrics": metrics}, include_for_metrics=["inputs"])
    found = job.predict(dataset(transform=bags))
    assert found.predictions[0][:, 0].tolist() == (-found.label_ids).tolist() == ALL
    assert (found.metrics["test_loss"], found.metrics["test_in_order"]) == (pytest.approx(50), True)
    with warnings_with("label_names") as warned:
        trainer(model, label_names=[]).evaluate(dataset(transform=bags))
    assert warned
    loss = trainer(model, label_names=["id"]).evaluate(dataset(transform=bags))["eval_loss"]
    assert loss == pytest.approx(50)


def case_a_dataloader_goes_inside_a_loader_and_its_repeated_record_is_left_out():
    stock, job = DataLoader(dataset(None, features=["id"], transform=labelled), 16), trainer(Echo())
    with pytest.raises(TypeError, match=r"tf2torch\.Loader\(dataloader\)"):
        job.predict(stock)
    for data in (loader := Loader(stock), Loader(dataset(transform=labelled)).as_dataloader()):
        found = job.predict(data)
        assert found.predictions[:, 0].tolist() == (-found.label_ids).tolist() == ALL
        assert found.metrics["test_loss"] == pytest.approx(50)
    assert loader.device == job.args.device


def case_one_loader_can_be_trained_and_evaluated_on_unless_its_source_is_the_users():
    def job(loader, **arguments):
        options = {"eval_strategy": "steps", "eval_steps": 1, "output_dir": "both", **arguments}
        return trainer(Echo(), loader, options={"eval_dataset": loader}, learning_rate=0, **options)

    def make():
        return Loader(dataset(shuffle=True, transform=labelled))

    (first := job(make(), save_strategy="steps", save_steps=2)).train()
    barrier()
    (resumed := job(make())).train("both/checkpoint-2")
    assert (first.model.seen, resumed.model.seen) == (epochs(2), epochs(2)[2:])
    losses = [log["eval_loss"] for log in resumed.state.log_history if "eval_loss" in log]
    assert losses == pytest.approx([50] * len(epochs(2)))
    with pytest.raises(ValueError, match="Evaluate on a second Loader"):
        job(Loader(DataLoader(dataset(), None))).train()


def case_data_that_no_one_divides_is_warned_of_and_single_records_need_a_batch_size():
    whole, job = {"rank": 0, "world_size": 1}, trainer(Echo())
    wrapped = Loader(DataLoader(dataset(**whole), None))
    for data, warnings in [(dataset(**whole), WORLD - 1), (wrapped, WORLD - 1), (dataset(), 0)]:
        with warnings_with("Leave out rank=") as warned:
            job.get_test_dataloader(data)
        assert len(warned) == warnings
    if WORLD > 1:
        with pytest.raises(ValueError, match=r"Give the dataset a batch_size\.$"):
            job.predict(dataset(None))


def case_it_combines_with_the_seq2seq_trainer_and_asks_for_a_ragged_to_be_padded():
    class Both(Trainer, transformers.Seq2SeqTrainer):
        pass

    def pairs(batch):
        return {"input_ids": batch["some"].to_padded(0), "labels": batch["id"][:, None]}

    sizes = {"d_model": 4, "d_kv": 4, "d_ff": 4, "num_layers": 1, "num_heads": 1}
    config = transformers.T5Config(vocab_size=101, decoder_start_token_id=0, **sizes)
    args = transformers.Seq2SeqTrainingArguments(
        "seq2seq", use_cpu=True, report_to=[], predict_with_generate=True, generation_max_length=3
    )
    job = Both(transformers.T5ForConditionalGeneration(config), args)
    with pytest.raises(TypeError, match=r"batch\['input_ids'\]\.to_padded"):
        job.predict(dataset(transform=lambda batch: {"input_ids": batch["some"]}))
    found = job.predict(dataset(transform=pairs))
    assert found.label_ids[:, 0].tolist() == ALL
    assert found.predictions[:, 0].tolist() == [0] * 101  # generated, from the start token on


def case_buckets_and_packs_are_counted_by_their_rows_and_resume():
    for make, rows in [(buckets, 101), (packs, 29)]:
        whole, options = epochs(2, make), {"output_dir": f"trained-{make.__name__}"}
        first = trainer(Echo(), make(shuffle=True), save_strategy="steps", save_steps=2, **options)
        first.train()
        barrier()
        assert (first.model.seen, first.num_examples(first.get_train_dataloader())) == (whole, rows)
        resumed = trainer(Echo(), make(shuffle=True), **options)
        resumed.train(f"trained-{make.__name__}/checkpoint-2")
        assert resumed.model.seen == whole[2:]
    found = trainer(Echo()).predict(packs(1, transform=labelled))
    assert found.predictions.flatten().tolist() == PACKED


def case_predictions_for_buckets_of_any_width_can_be_lined_up_by_an_id():
    class Wide(torch.nn.Linear):
        def forward(self, some, id, labels):
            return {"loss": id.float().mean(), "logits": some}

    def padded(batch):
        return {**labelled(batch), "some": batch["some"].to_padded(-100)}

    job = trainer(Wide(1, 1), label_names=["labels", "id"])
    found = job.predict(buckets(shuffle=True, transform=padded))
    in_order = found.predictions[found.label_ids[1].argsort()]
    assert in_order.tolist() == [[i] * (1 + i % 3) + [-100] * (2 - i % 3) for i in ALL]
    assert found.metrics["test_loss"] == pytest.approx(50)


def case_a_language_model_gets_its_arguments_and_an_exact_loss():
    def shifted(batch):
        return {**batch, "labels": batch["input_ids"]}

    def collator(records):
        return shifted(transformers.default_data_collator(records))

    torch.manual_seed(0)
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**TINY))
    job = trainer(model, dataset(shuffle=True, transform=shifted))
    assert job.train().global_step == len(epochs(2))
    (whole,) = dataset(101, rank=0, world_size=1)
    with torch.no_grad():
        wanted = model.eval()(whole["input_ids"], labels=whole["input_ids"])
    with_collator = trainer(model, options={"data_collator": collator})
    for found in (job.predict(dataset(transform=shifted)), with_collator.predict(dataset())):
        assert found.metrics["test_loss"] == pytest.approx(wanted.loss.item(), 1e-5)
        np.testing.assert_allclose(found.predictions, wanted.logits, atol=1e-5)


def case_the_stock_trainer_sees_every_single_record_in_workers_or_refuses_to_shard_twice():
    def job(**options):
        single = dataset(None, features=["id"], **options)
        workers = 3 if WORLD == 1 else 0
        return trainer(Echo(), single, transformers.Trainer, dataloader_num_workers=workers)

    if WORLD == 1:
        (stock := job()).train()
        assert flat(stock.model.seen) == ALL * 2
        return
    with pytest.raises(ValueError, match=r"integrations\.transformers\.Trainer"):
        job().train()


def case_the_workers_are_a_loaders_and_the_default_padding_gets_only_ragged_batches():
    class Tokenizer:
        def pad(self, records, **_):
            return {"padded": len(records)}

    def first(*features):
        inputs = job.get_test_dataloader(dataset(features=list(features)))
        assert "num_workers=1" in repr(inputs)
        return next(iter(inputs))

    options = {"data_collator": transformers.DataCollatorWithPadding(Tokenizer())}
    job = trainer(Echo(), options=options, dataloader_num_workers=1, remove_unused_columns=False)
    job.args.dataloader_multiprocessing_context = "fork"
    assert (list(first("id")), first("id", "some")) == (["id"], {"padded": 25})


def case_results_that_are_not_joined_keep_the_order_of_the_steps():
    def metrics(found, compute_result):
        by_batch.append(found.predictions[:, 0].tolist())
        return {}

    by_batch, data = [], dataset(transform=labelled)
    ranks = [steps_of(dataset(rank=rank, world_size=WORLD)) for rank in range(WORLD)]
    trainer(Echo(), options={"compute_metrics": metrics}, batch_eval_metrics=True).evaluate(data)
    apart = trainer(Echo(), eval_do_concat_batches=False).predict(data).predictions
    assert (
        by_batch == [x[:, 0].tolist() for x in apart] == list(map(flat, zip(*ranks, strict=True)))
    )


def case_a_batch_that_is_no_dict_is_refused():
    with pytest.raises(TypeError, match="Return one from the transform"):
        trainer(Echo()).predict(dataset(transform=lambda batch: (batch["id"],)))
