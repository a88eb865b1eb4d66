import re
import sys

import pytest

from tests.support.helpers import PUBLIC, ROOT, needs_public_data, run, torchrun

EXAMPLES = ROOT / "examples"
WITHOUT_TENSORFLOW = (
    "import runpy, sys; sys.modules['tensorflow'] = None; del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


def score(*command):
    output = run(
        sys.executable, "-c", WITHOUT_TENSORFLOW, EXAMPLES / command[0], *command[1:]
    ).stdout
    return float(re.findall(r"([\d.]+)%", output)[-1])


@pytest.mark.parametrize(
    "name", ["train.py", "image_classifier.py", "behaviour_cloning.py", "meshgraphnets.py"]
)
def test_an_example_learns_from_its_own_data_without_tensorflow(name):
    assert score(name) > 90


@needs_public_data
def test_train_passes_80_percent_on_adult_alone_and_on_two_ranks():
    adult = PUBLIC / "corpus/google+yggdrasil-decision-forests/adult_test.recordio.gz"
    assert score("train.py", adult, "--label", "income") > 80
    output = torchrun(2, EXAMPLES / "train.py", adult, "--label", "income").stdout
    ((records, percent),) = re.findall(r"on ([\d,]+) held-out records: ([\d.]+)%", output)
    assert (records, float(percent) > 80) == ("1,954", True)


@pytest.mark.parametrize(
    ("number", "expected"),
    [
        (1, "40 graphs, 40 different"),
        (2, r"28,000 batches of shape \(50000, 3\)"),
        (3, r"Epoch 1: spectra of shape \(64, 129\)"),
        (4, r"(\w+: the sum is 9900\n){3}"),
        (5, r"In the loop: .*, 0 batches ready.*\nWith Loader: .*, [1-9]\d? batches ready"),
    ],
)
def test_each_of_the_five_failures_has_a_working_answer(number, expected):
    (path,) = EXAMPLES.glob(f"failures/{number}_*.py")
    assert re.search(expected, run(sys.executable, path).stdout)


@pytest.mark.parametrize("options", [[], ["--gzip"]])
def test_three_ranks_with_two_workers_see_each_record_once_in_equal_steps(tmp_path, options):
    done = torchrun(3, EXAMPLES / "distributed.py", tmp_path, *options)
    assert "0 duplicates, 0 missing, steps by rank: [9, 9, 9]" in done.stdout


def test_a_killed_run_continues_with_another_world_size(tmp_path):
    assert torchrun(
        3, EXAMPLES / "distributed.py", tmp_path, "--gzip", "--crash-at=5", check=False
    ).returncode
    # Four steps of 3 x 4 records were committed, which leaves 53.
    assert (
        "0 duplicates, 0 missing, steps by rank: [7, 7]"
        in torchrun(2, EXAMPLES / "distributed.py", tmp_path).stdout
    )
