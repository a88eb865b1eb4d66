import numpy as np
import pytest
from torch.utils.data import DataLoader, default_collate

from tests.support.helpers import flip, ids_of, numbered, plain, run_script, write
from tf2torch import CorruptRecordError
from tf2torch.compat import tfrecord
from tf2torch.compat.tfrecord.torch.dataset import MultiTFRecordDataset, TFRecordDataset
from tf2torch.schema.batch.nest import map_leaves

PROGRAM = """
    import gzip, inspect, json, os, sys, itertools, numpy as np, torch
    import PACKAGE as tfrecord
    from PACKAGE.tools.tfrecord2idx import create_index, create_indices
    from PACKAGE.torch.dataset import MultiTFRecordDataset, TFRecordDataset

    os.chdir(sys.argv[1])

    def show(value):
        if isinstance(value, dict):
            return {key: show(inner) for key, inner in sorted(value.items())}
        if isinstance(value, (list, tuple)):
            return [type(value).__name__, *map(show, value)]
        return repr(value)

    def failure(attempt):
        try:
            attempt()
        except Exception as error:
            return type(error).__name__

    writer = tfrecord.TFRecordWriter("a.tfrecord")
    for i in range(11):
        writer.write(
            {
                "id": (i, "int"),
                "f": ([1, 2.5], "float"),
                "b": (b"x\\0", "byte"),
                "bs": ([b"a", b"bc"], "byte"),
                "e": ([], "int"),
                "n": (np.arange(3), "int"),
            }
        )
    writer.close()
    writer = tfrecord.writer.TFRecordWriter("s.tfrecord")
    writer.write({"id": (1, "int")}, {"t": ([[1, 2], [3]], "int"), "s": ([b"a", b"b"], "byte")})
    del writer
    create_index("a.tfrecord", "a.idx")
    create_indices(".")
    open("a.gz", "wb").write(gzip.compress(open("a.tfrecord", "rb").read()))

    load, ids = tfrecord.tfrecord_loader, lambda records: [int(r["id"][0]) for r in records]
    public = [
        *(
            getattr(tfrecord, name)
            for name in '''tfrecord_iterator example_loader sequence_loader tfrecord_loader
            multi_tfrecord_loader cycle sample_iterators shuffle_iterator TFRecordWriter'''.split()
        ),
        tfrecord.TFRecordWriter.write,
        create_index,
        TFRecordDataset,
        MultiTFRecordDataset,
    ]
    print(
        json.dumps(
            {
                "signatures": [
                    [
                        (p.name, repr(p.default))
                        for p in inspect.signature(f).parameters.values()
                        if p.kind != p.KEYWORD_ONLY
                    ]
                    for f in public
                ],
                "indexes": [open(name).read() for name in ("a.idx", "s.tfindex")],
                "all": show(list(load("a.tfrecord", None))),
                "some": show(
                    [
                        next(load("a.gz", None, d, compression_type="gzip"))
                        for d in (["id"], {"f": "float", "b": "byte"})
                    ]
                ),
                "sequence": show(
                    [
                        next(load("s.tfrecord", None, ["id"], None, {"t": "int", "s": "byte"})),
                        next(tfrecord.reader.sequence_loader("s.tfrecord", None)),
                    ]
                ),
                "raw": [
                    [type(view).__name__, len(view)]
                    for view in tfrecord.tfrecord_iterator("a.tfrecord")
                ],
                "shards": [ids(load("a.tfrecord", "a.idx", None, (i, 3))) for i in range(3)],
                "rotated": sorted(ids(load("a.tfrecord", "a.idx"))),
                "batches": show(
                    list(
                        torch.utils.data.DataLoader(
                            TFRecordDataset("a.tfrecord", "a.idx", {"id": "int", "f": "float"}),
                            4,
                            num_workers=2,
                        )
                    )
                ),
                "shuffled": sorted(
                    TFRecordDataset("a.tfrecord", None, None, 4, lambda r: int(r["id"][0]))
                ),
                "multi": sorted(
                    ids(
                        MultiTFRecordDataset(
                            "{}.tfrecord", None, {"a": 0.5, "s": 0.5}, ["id"], infinite=False
                        )
                    )
                ),
                "endless": ids(
                    itertools.islice(
                        tfrecord.multi_tfrecord_loader("{}.tfrecord", None, {"a": 1}), 25
                    )
                ),
                "crc": tfrecord.TFRecordWriter.masked_crc(b"abc").hex(),
                "bytes": tfrecord.TFRecordWriter.serialize_tf_example({"a": (1, "float")}).hex(),
                "failures": [
                    failure(lambda: next(load(*a)))
                    for a in [
                        ("a.tfrecord", None, ["z"]),
                        ("a.tfrecord", None, {"id": "float"}),
                        ("absent", None),
                    ]
                ],
            }
        )
    )
"""


def test_a_program_gives_the_same_after_changing_its_import(tmp_path):
    results = []
    for package in ("tfrecord", "tf2torch.compat.tfrecord"):
        (tmp_path / f"{package}-run").mkdir()
        results.append(
            run_script(tmp_path, PROGRAM.replace("PACKAGE", package), tmp_path / f"{package}-run")
        )
    assert results[1] == results[0]


@pytest.mark.parametrize("indexed", [False, True])
def test_ranks_and_workers_do_not_duplicate_records(tmp_path, monkeypatch, indexed):
    path = numbered(tmp_path, [23]) / "part-00000"
    tfrecord.tools.create_index(path, tmp_path / "part-00000.idx")
    index = f"{tmp_path}/part-{{}}.idx" if indexed else None
    monkeypatch.setenv("WORLD_SIZE", "2")
    single, multi = [], []
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        arguments = path, index and index.format("00000")
        guessing = DataLoader(TFRecordDataset(*arguments), 4)
        assert len(next(iter(guessing))["id"]) == 4
        with pytest.raises(ValueError, match=r"pass rank=0, world_size=1\..*pass world_size=2"):
            list(guessing)
        assert sorted(ids_of(TFRecordDataset(*arguments, rank=0, world_size=1))) == list(range(23))
        single += ids_of(DataLoader(TFRecordDataset(*arguments, world_size=2), num_workers=2))
        pattern, splits = f"{tmp_path}/part-{{}}", {"00000": 1}
        multi += ids_of(MultiTFRecordDataset(pattern, index, splits, infinite=False, world_size=2))
    assert sorted(single) == sorted(multi) == list(range(23))


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_are_those_that_torch_makes_of_plain_dicts(tmp_path, workers):
    def transform(record):
        n = record["id"]
        return {
            **record,
            "large": np.full((100, 100), n[0]),
            "mixed": n if n[0] % 2 else n.astype(np.float32),
            "matrix": np.arange(6, dtype=np.uint8).reshape(2, 3).T,
            "scalar": np.array(n[0] > 2),
            "nested": {"pair": (int(n[0]), "text")},
        }

    def layout(batch):
        return type(batch), map_leaves(lambda leaf: getattr(leaf, "dtype", None), batch)

    dataset = TFRecordDataset(numbered(tmp_path, [6]) / "part-00000", None, transform=transform)
    (batch,) = DataLoader(dataset, 6, num_workers=workers)
    wanted = default_collate([dict(record) for record in dataset])
    assert (plain(batch), layout(batch)) == (plain(wanted), layout(wanted))
    assert type(next(iter(dataset))) is dict
    dataset.transform = lambda record: {"x": np.zeros(record["id"][0])}
    with pytest.raises(RuntimeError, match="equal size"):
        list(DataLoader(dataset, 6))


def test_the_packages_other_faults_are_not_kept(tmp_path):
    path = write(tmp_path / "data", [{"nuls": [b"a\0", b"b"], "kindless": None}])
    (record,) = tfrecord.tfrecord_loader(path, None, {"nuls": "byte", "kindless": "float"})
    assert (record["nuls"].tolist(), record["kindless"].dtype, len(record["kindless"])) == (
        [b"a\0", b"b"],
        np.float32,
        0,
    )
    flip(path, 25)
    with pytest.raises(CorruptRecordError, match="record 0"):
        list(tfrecord.tfrecord_loader(path, None))
