"""Tables of measured fractions."""

import numpy as np
import pandas as pd
import pytest

import bayesunmix as bu
from bayesunmix.cli import main
from tests.support.reader_data import RAMAN_FRACTIONS, RAMAN_SAMPLE_NAMES, RAMAN_TABLE


@pytest.mark.parametrize(
    "text",
    [
        "sample,sugar,salt\n01,0.25,0.75\nb,,0.5\nc,,\n",
        "Weighed in May\n\nSample;sugar;salt;Total\n01;0,25;0,75;1\nb;;0,5;0,5\nTotal;0,25;1,25;1,5\n",
        ",sugar,salt,notes\n01,25,75,dry\nb,NA,50,\n",
        "mixture,sugar (%),salt\n01,25,75%\nb,,50 %\n",
        "sample,sugar,salt\n,%,%\n01,25,75\nb,,50\n",
        "sample,sugar,salt\n,-,-\n01,0.25,0.75\nb,,0.5\n",
        "Operator,Kim\nsample,sugar,salt\n01,0.25,0.75\nb,,0.5\n",
        "sugar,sample,salt\n0.25,01,0.75\n,b,0.5\n",
        "material,01,b\nsugar (%),25,\nsalt (%),75,50\n",
        "sample,component,fraction\n01,sugar,25\n01,salt,75\nb,salt,50\n",
    ],
)
def test_csv_variants_give_the_same_fractions(tmp_path, text):
    (tmp_path / "known.csv").write_text(text)
    fractions = bu.read_fractions(tmp_path / "known.csv").dropna(how="all")
    assert (list(fractions.index), list(fractions.columns)) == (["01", "b"], ["sugar", "salt"])
    np.testing.assert_array_equal(fractions, [[0.25, 0.75], [np.nan, 0.5]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sample,sugar,salt\na,2.5,7\n", "line 2 has 2.5"),
        ("sample,sugar,salt\na,0.2,0.8\na,0.3,0.7\n", "'a' is duplicated"),
        ("a,0.2,0.8\nb,0.3,0.7\n", "expected a header"),
    ],
)
def test_invalid_fraction_table_is_rejected(tmp_path, text, message):
    (tmp_path / "known.csv").write_text(text)
    with pytest.raises(bu.InputError, match=message):
        bu.read_fractions(tmp_path / "known.csv")


def test_transposed_fractions_are_recognised_or_require_samples_in(tmp_path):
    path = tmp_path / "known.csv"
    expected = pd.DataFrame(RAMAN_FRACTIONS, pd.Index(RAMAN_SAMPLE_NAMES, name="pixel"), list("abc"))
    expected.T.to_csv(path)
    pd.testing.assert_frame_equal(bu.read_fractions(path), expected)
    expected.T.to_csv(path, index_label="sample")
    with pytest.raises(bu.InputError, match="set samples_in"):
        bu.read_fractions(path)
    pd.testing.assert_frame_equal(bu.read_fractions(path, samples_in="columns"), expected)


@pytest.mark.parametrize("seed", range(10))
def test_permuted_columns_give_the_same_fractions(tmp_path, seed):
    table = pd.DataFrame(RAMAN_FRACTIONS, columns=list("abc")).assign(mixture=RAMAN_SAMPLE_NAMES)
    table.sample(frac=1, axis=1, random_state=seed).to_csv(tmp_path / "known.csv", index=False)
    fractions = bu.read_fractions(tmp_path / "known.csv")
    np.testing.assert_allclose(fractions.loc[RAMAN_SAMPLE_NAMES, list("abc")], RAMAN_FRACTIONS)


def test_percent_sign_in_a_sample_name_is_not_a_unit(tmp_path):
    (tmp_path / "known.csv").write_text("material,mix 25%,mix 60%\nsugar,0.25,0.6\nsalt,0.75,0.4\n")
    fractions = bu.read_fractions(tmp_path / "known.csv")
    assert fractions["sugar"].to_dict() == {"mix 25%": 0.25, "mix 60%": 0.6}


def test_command_passes_known_fractions_to_unmix(tmp_path, monkeypatch, capsys):
    def report_arguments(_cube, _library, **options):
        raise bu.InputError(f"{options['n_endmembers']} of {list(options['known_fractions'])}")

    monkeypatch.setattr("bayesunmix.api.unmixing.unmix", report_arguments)
    RAMAN_TABLE.to_csv(tmp_path / "raman.csv")
    pd.DataFrame(RAMAN_FRACTIONS, RAMAN_SAMPLE_NAMES, list("abc"))[:5].to_csv(tmp_path / "known.csv")
    command = f"unmix {tmp_path}/raman.csv --known-fractions {tmp_path}/known.csv --out {tmp_path}"
    assert main(command.split()) == 2
    assert "3 of ['a', 'b', 'c']" in capsys.readouterr().err
