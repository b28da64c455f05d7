"""Interpret the names of directories, files and columns by the words that they contain."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from functools import lru_cache

TRAIN, TEST, VALIDATION = "train", "test", "validation"
ROLE_BY_WORD = {
    **dict.fromkeys(("train", "training", "trn", "trainval"), TRAIN),
    **dict.fromkeys(("test", "testing", "tests", "tst", "holdout"), TEST),
    **dict.fromkeys(("val", "valid", "validate", "validation", "dev"), VALIDATION),
    **dict.fromkeys(("eval", "evaluation"), VALIDATION),
}
IMAGE_WORDS = {"image", "images", "img", "imgs", "photos", "pictures", "jpg", "jpeg", "png"}
GENERIC_WORDS = {*IMAGE_WORDS, "set", "data", "dataset", "files", "folder", "split", "part"}
UNLABELED_WORDS = {"unknown", "unlabeled", "unlabelled", "pred", "predict", "prediction"}
SUBJECT_WORDS = {"patient", "subject", "participant", "case", "person", "donor", "lesion"}
COLLECTION_WORDS = {*GENERIC_WORDS, *SUBJECT_WORDS, "batch", "fold", "site", "session", "shard"}
VERSION_WORDS = {
    *("augmented", "augmentation", "aug", "processed", "preprocessed", "resized", "cropped"),
    *("grayscale", "greyscale", "segmented", "extra"),
}
ROLE_PATTERN = re.compile("|".join(sorted(ROLE_BY_WORD, key=len, reverse=True)))
WORD_PATTERN = re.compile(r"\d+|[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
COMPOUND_PATTERN = re.compile(f"({'|'.join(ROLE_BY_WORD)})({'|'.join(GENERIC_WORDS)})")


def split_words(name: str) -> list[str]:
    """Split `name` into lowercase words and numbers.

    >>> split_words("BrainMRI_train2017")
    ['brain', 'mri', 'train', '2017']
    """
    return [word.lower() for word in WORD_PATTERN.findall(unicodedata.normalize("NFKC", name))]


@lru_cache(maxsize=1024)
def parse_split_name(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the role that `name` suggests, or None, and its other specific words.

    >>> parse_split_name("Brain Training"), parse_split_name("testset2")
    (('train', ('brain',)), ('test', ()))
    """
    words = [
        match[1] if (match := COMPOUND_PATTERN.fullmatch(word)) else word
        for word in split_words(name)
        if word not in GENERIC_WORDS and not word.isdigit()
    ]
    roles = {ROLE_BY_WORD[word] for word in words if word in ROLE_BY_WORD}
    # `train_val` trains, but `train_test_split` contains both sides.
    role = next((role for role in (TRAIN, TEST, VALIDATION) if role in roles), None)
    other_words = tuple(word for word in words if word not in ROLE_BY_WORD)
    return None if {TRAIN, TEST} <= roles else role, other_words


def is_placeholder_name(name: str) -> bool:
    """Return whether `name`, such as `images`, `unknown` or `test1`, describes no content."""
    has_letters = any(character.isalpha() for character in name)
    return has_letters and set(parse_split_name(name)[1]) <= UNLABELED_WORDS


def are_dataset_versions(names: Sequence[str]) -> bool:
    """Return whether `names` suggest versions or parts of one dataset, as opposed to classes.

    >>> are_dataset_versions(["color", "grayscale"]), are_dataset_versions(["mytrain", "mytest"])
    (True, True)
    >>> are_dataset_versions(["valid", "invalid"])
    False
    """
    word_sets = [{word for word in split_words(name) if not word.isdigit()} for name in names]
    if any(words & VERSION_WORDS or (words and words <= IMAGE_WORDS) for words in word_sets):
        return True
    templates = {ROLE_PATTERN.sub("/", name.lower()) for name in names}
    return len(templates) == 1 and "/" in templates.pop()


def are_enumerated(names: Sequence[str], words: Collection[str] = COLLECTION_WORDS) -> bool:
    """Return whether `names` differ only in an index, and contain one of `words`.

    >>> are_enumerated(["images_part_1", "images_part_2"]), are_enumerated(["grade_1", "grade_2"])
    (True, False)
    """
    stems = {
        tuple(word for word in split_words(name) if len(word) > 1 and not word.isdigit())
        for name in names
    }
    return len(stems) == 1 and any(word in words for word in stems.pop())
