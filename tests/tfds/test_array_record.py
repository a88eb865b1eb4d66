import json

import numpy as np
import pytest
from torch.utils.data import DataLoader

from tests.support.array_records import write_array_record
from tests.support.helpers import example, ids_of, ints, plain
from tests.support.server import Server
from tests.support.tfds_folders import make_folder
from tf2torch import CorruptRecordError, Loader, from_tfds


def test_a_folder_that_tfds_prepares_equals_its_data_source(tfds, tmp_path):
    pytest.importorskip("array_record")

    class Toy(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "id": np.int64,
                "image": tfds.features.Image(shape=(4, 6, 3)),
                "label": tfds.features.ClassLabel(names=["cat", "dog"]),
                "tokens": tfds.features.Sequence(np.int64),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, _):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for n in range(10):
                image = np.random.default_rng(n).integers(256, size=(4, 6, 3), dtype=np.uint8)
                yield n, {"id": n, "image": image, "label": n % 2, "tokens": [n] * (n % 4 + 1)}

    builder = Toy(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(num_shards=3, try_download_gcs=False)
    )
    folder = tmp_path / "toy"
    for split in ("train", "train[3:8]"):
        theirs = list(builder.as_data_source(split))
        ours = [{**row, "image": row["image"].movedim(0, -1)} for row in from_tfds(folder, split)]
        assert plain(ours) == plain(theirs)

    dataset = from_tfds(folder, "train", batch_size=3, shuffle=True)
    alone = plain(list(dataset))
    assert dataset.class_names == {"label": ["cat", "dog"]}
    dataset.set_epoch(0)
    assert plain(list(Loader(dataset, num_workers=2, multiprocessing_context="fork"))) == alone
    dataset.set_epoch(0)
    in_stock = DataLoader(dataset, None, num_workers=2, multiprocessing_context="fork", timeout=60)
    assert plain(list(in_stock)) == alone
    assert sum(len(batch["id"]) for batch in dataset.windows(2)) == 13


def describe_as(folder, stored_as, *alternatives):
    info = json.loads((folder / "dataset_info.json").read_text())
    info |= {"fileFormat": stored_as, "alternativeFileFormats": alternatives}
    (folder / "dataset_info.json").write_text(json.dumps(info))


def add_array_records(folder, shards):
    for number, ids in enumerate(shards):
        records = [example(id=ints(n)) for n in ids]
        write_array_record(folder / f"made-train.array_record-{number:05}-of-00002", records)


def test_of_several_formats_the_one_that_is_there_is_read(tmp_path):
    describe_as(make_folder(tmp_path), "parquet")
    with pytest.raises(ValueError, match="stored as parquet"):
        from_tfds(tmp_path, "train")
    describe_as(tmp_path, "array_record", "tfrecord")
    assert ids_of(from_tfds(tmp_path, "train")) == [0, 1, 2, 3, 4]
    add_array_records(tmp_path, [[5, 6, 7], [8, 9]])
    assert ids_of(from_tfds(tmp_path, "train")) == [0, 1, 2, 3, 4]
    (tmp_path / "made-train.tfrecord-00001-of-00002").unlink()
    assert ids_of(from_tfds(tmp_path, "train", select="id")) == [5, 6, 7, 8, 9]


def test_declared_counts_are_checked_and_a_remote_folder_is_refused(tmp_path):
    describe_as(make_folder(tmp_path), "array_record")
    add_array_records(tmp_path, [[0, 1, 2], [3]])
    with pytest.raises(CorruptRecordError, match=r"00001-of-00002 holds 1 records.*says 2"):
        list(from_tfds(tmp_path, "train", select="id"))
    (tmp_path / "made-train.array_record-00001-of-00002").write_bytes(bytes(99))
    with pytest.warns(UserWarning, match="Skipped"):
        assert ids_of(from_tfds(tmp_path, "train", select="id", on_error="skip")) == [0, 1, 2]
    with Server(tmp_path) as server, pytest.raises(ValueError, match="only from a local disk"):
        from_tfds(server.url + "/", "train")
