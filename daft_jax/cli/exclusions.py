"""The options of `mark` that exclude tokens, and its lists of exclusions and overrides."""

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from input_pipeline.errors import InputError

if TYPE_CHECKING:
    from daft_jax.results.markings import Markings
    from daft_jax.results.record import RecordingResult


def add_exclusion_options(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("exclusions (TOKEN is a name from the table of tokens)")
    group.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="TOKEN",
        help="exclude this token; repeatable",
    )
    group.add_argument("--reason", metavar="TEXT", help="the reason, which --exclude requires")
    group.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="TOKEN",
        help="cancel this token's exclusion; repeatable",
    )
    group.add_argument("--tier", metavar="NAME", help="the tokens' tier (default: the first)")


def apply_exclusions(markings: Markings, options: Namespace) -> None:
    """Apply --exclude and --include, if they are specified."""
    if bool(options.exclude) != bool(options.reason):
        raise InputError(
            "--exclude needs a --reason" if options.exclude else "--reason needs --exclude"
        )
    if not (options.exclude or options.include):
        if options.tier:
            raise InputError("--tier needs --exclude or --include")
        return
    from daft_jax.analysis.tokens import list_tokens

    tokens = {token.name: token for token in list_tokens(markings.results, options.tier)}
    images: dict[str, tuple[RecordingResult, int]] = {}
    for token in [token for token in tokens.values() if token.result.has_untimed_frames]:
        tokens[token.recording_name] = tokens.pop(token.name)
        for index in sorted(markings.results.read_frame_indices(token.result)):
            images[f"{token.recording_name}:{index}"] = token.result, index
    reasons = dict.fromkeys(options.exclude, options.reason) | dict.fromkeys(options.include)
    if unknown_names := [name for name in reasons if name not in tokens and name not in images]:
        example_name = next(iter(images or tokens), "NAME:0")
        raise InputError(
            f"there is no token {unknown_names[0]}; names look like {example_name}, which is a "
            "recording's name and the index of one of its tokens, counted from 0"
        )
    for name, reason in reasons.items():
        if name in images:
            markings.exclude_image(*images[name], reason)
        else:
            markings.exclude(tokens[name].result, tokens[name].tier, tokens[name].interval, reason)


def format_exclusions(markings: Markings) -> list[str]:
    """Return a line for each exclusion, with the current label and time of its token."""
    from daft_jax.results.exclusions import (
        describe_exclusion,
        describe_token,
        format_settling_request,
    )

    lines, located_ids = [], set()
    for result in markings.results.record.recordings if markings.content.exclusions else ():
        for entry in markings.locate_exclusions(result).located:
            exclusion, name = entry.exclusion, markings.scopes.keys.names_by_stem[result.file_stem]
            located_ids.add(id(exclusion))
            if entry.uncertainty:
                lines.append(format_settling_request(entry, result, name))
                continue
            interval = entry.intervals[0] if entry.tier and entry.intervals else exclusion.interval
            token_text = (
                describe_token(entry.tier, interval) if entry.tier else f"'{interval.label}'"
            )
            notes = [
                len(result.tiers) > 1 and entry.tier and f"tier {entry.tier}",
                exclusion.rater and f"by {exclusion.rater}",
                not entry.intervals and "no longer among its tokens",
            ]
            note_text = f" ({', '.join(note for note in notes if note)})" if any(notes) else ""
            lines.append(f"excluded {token_text} in {result.source}: {exclusion.reason}{note_text}")
    return lines + [
        f"excluded {describe_exclusion(exclusion)} in a recording that is no longer in the table: "
        f"{exclusion.reason}"
        for exclusion in markings.content.exclusions
        if id(exclusion) not in located_ids
    ]


def format_overrides(markings: Markings) -> list[str]:
    """Return a line for each marking that overrides a broader one, and how to remove it."""
    return [
        f"the {marking.marking_type.replace('_', ' ')} of {markings.describe_scope(marking)} "
        f"overrides that of {markings.describe_scope(overridden)}; to remove it, add --clear "
        f"{marking.marking_type.replace('_', '-')} --for {marking.level} --recording "
        f"{markings.scopes.keys.names_by_stem[results[0].file_stem]}"
        for marking, overridden, results in markings.scopes.list_overrides()
    ]
