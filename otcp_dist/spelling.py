"""When two spellings name the same column or class. Tables, arrays and the wrappers all go by this."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from otcp_dist.arrays import Ints

MISSING_WORDS = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "\\n"})
"""What stands for no value in a column of text, in any letter case."""
MISSING, UNKNOWN = -1, -2
"""The places of a label that has not arrived, and of one that is none of the classes."""


def loose(name: str) -> str:
    """Return what two spellings of one name have in common.

    >>> loose(" Pred  Price")
    'pred_price'
    """
    return re.sub(
        r"[\s_]+|(?<=[^\W\d_])-(?=[^\W\d])", "_", unicodedata.normalize("NFC", name).strip()
    ).casefold()


def class_key(name: str) -> str:
    """Return what all spellings of one class have in common.

    >>> [class_key(name) for name in ("1", "1.0", "True", "Big Cat")]
    ['1', '1', '1', 'big_cat']
    """
    key = re.sub(r"^(-?\d+)[.,]0+$", r"\1", loose(name))
    key = key.lstrip("_") or key  # The prefix of the column `p___label__a` takes the class's underscores too.
    return {"true": "1", "false": "0"}.get(key, key)


def class_places(labels: Sequence[str | None], classes: Sequence[str]) -> Ints:
    """Return each label's place among the classes. The exact spelling wins; another must fit only one class.

    >>> class_places(["Cat", "true", None, "NA", "bird"], ["1", "cat"]).tolist()
    [1, 0, -1, -1, -2]
    """
    exact: dict[str | None, int] = {name: place for place, name in enumerate(classes)}
    exact[None] = MISSING
    places = np.array([exact.get(label, UNKNOWN) for label in labels], np.int32)
    if (places == UNKNOWN).any():
        alike: dict[str, int] = {}
        for place, key in enumerate(map(class_key, classes)):
            alike[key] = UNKNOWN if key in alike else place
        alike = dict.fromkeys(MISSING_WORDS, MISSING) | alike
        for index in np.flatnonzero(places == UNKNOWN).tolist():
            places[index] = alike.get(class_key(str(labels[index])), UNKNOWN)
    return places
