"""Bounded lists of names, and spelling suggestions."""

import pytest

from tissue_core.names import format_names, format_suggestion

VALID_NAMES = ["CD8", "Tumor", "n", "generate_replicates"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Tumour", "Did you mean 'Tumor'?"),
        ("cd8", "Did you mean 'CD8'?"),
        ("gen", "Did you mean 'generate_replicates'?"),
        ("n_samples", "Did you mean 'n'?"),
        ("xyz", "Choose from 'CD8', 'Tumor', 'n', 'generate_replicates'."),
    ],
)
def test_the_most_similar_name_is_suggested(name, expected):
    assert format_suggestion(name, VALID_NAMES) == expected


def test_a_long_list_is_truncated_with_the_number_omitted():
    assert format_names(["aaaa", "bbbb", "cccc"], max_length=16) == "'aaaa', 'bbbb' and 1 more"
