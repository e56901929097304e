"""Selection and merging of a library's classes."""

import numpy as np
import pytest

import bayesunmix as bu


@pytest.mark.parametrize(
    "classes", ["Soil,plant=green*+dry_vegetation", {"soil": "soil", "plant": ["*vegetation"]}]
)
def test_classes_are_selected_and_merged(classes):
    full_library = bu.read_library("cover")
    library = bu.read_library("cover", classes=classes)
    assert list(dict.fromkeys(library["endmember"].values)) == ["soil", "plant"]
    np.testing.assert_array_equal(
        library[library["endmember"] == "plant"], full_library[full_library["endmember"] != "soil"]
    )


@pytest.mark.parametrize(
    ("classes", "message"), [("soil,rock", "choose from green_vegetation"), ("soil,all=*", "in both")]
)
def test_invalid_selection_raises_input_error(classes, message):
    with pytest.raises(bu.InputError, match=message):
        bu.read_library("cover", classes=classes)
