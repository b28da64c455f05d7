"""Rewrites command-line overrides, so that paths and class names need no Hydra quoting."""

import os
import re
from collections.abc import Iterable

DIRECTORY_KEYS = {"hydra.run.dir", "hydra.sweep.dir"}
DATA_PATH_KEYS = {"data.root", "data.test", "data.images", "report.training"}
PATH_KEYS = {*DATA_PATH_KEYS, "backbone", "descriptor.model", "checkpoint", "plugins"}
COLUMN_KEYS = {"data.path_column", "data.label_column", "data.group_column", "data.split_column"}
NAME_KEYS = {*COLUMN_KEYS, "decision.positive"}
LIST_KEYS = {"data.classes", "data.exclude", "plugins"}
STRING_KEYS = (DIRECTORY_KEYS | PATH_KEYS | NAME_KEYS) - LIST_KEYS


def quote_overrides(arguments: list[str]) -> list[str]:
    """Return `arguments` in Hydra's override grammar.

    >>> quote_overrides(["data.root=my (new) images", "-m", "data.classes=[a b,c]"])
    ['-m', "data.root='my (new) images'", "data.classes=['a b','c']"]
    """
    overrides = [argument for argument in arguments if argument not in ("-m", "--multirun")]
    is_multirun = overrides != arguments
    # argparse rejects a flag between two positional arguments, so it goes first.
    return ["-m"] * is_multirun + [_quote_override(each, is_multirun) for each in overrides]


def unquote_override(override: str) -> tuple[str, str]:
    """Return the key and the value of `override`, without quotes that `quote_overrides` adds."""
    key, _, value = override.partition("=")
    unquoted = value.replace("'", "")
    return key, unquoted if _quote_override(f"{key}={unquoted}", False) == override else value


def selects_single_branch(overrides: Iterable[str]) -> bool:
    """Return whether `overrides` select a descriptor or an encoder, and name no extra branch."""
    keys = {override.partition("=")[0].lstrip("+") for override in overrides}
    names_branches = any(key.partition(".")[0] == "extra_branches" for key in keys)
    return bool(keys & {"descriptor", "encoder"}) and not names_branches


def _quote_override(argument: str, is_multirun: bool) -> str:
    key, _, value = argument.partition("=")
    if key == "extra_branches":
        # Hydra merges a container into the current mapping, so only null can clear that.
        return re.sub(r"(?<=^extra_branches=)(\[\]|\{\})|(?<=,)(\[\]|\{\})$", "null", argument)
    if key not in STRING_KEYS | LIST_KEYS or value == "null" or "${" in value:
        return argument
    if value.lstrip("[").startswith(("'", '"')):
        return argument
    if key in STRING_KEYS:
        # In a sweep, commas separate values, unless the full value is an existing path.
        is_swept = is_multirun and not key.startswith("hydra.") and not os.path.exists(value)
        return f"{key}={quote_values(value.split(',') if is_swept else [value])}"
    lists = re.findall(r"\[(.*?)\]", value) or (value.split(",") if is_multirun else [value])
    names = ([name.strip() for name in text.split(",") if name.strip()] for text in lists)
    return f"{key}={','.join(f'[{quote_values(each)}]' for each in names)}"


def quote_values(values: list[str]) -> str:
    """Return `values` as comma-separated strings in Hydra's override grammar."""
    # Hydra requires doubled backslashes only before a quote, including the closing one.
    escaped = (re.sub(r"(\\*)('|$)", _escape_match, value) for value in values)
    return ",".join(f"'{value}'" for value in escaped)


def _escape_match(match: re.Match[str]) -> str:
    return match[1] * 2 + ("\\'" if match[2] else "")
