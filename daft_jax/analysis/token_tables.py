"""The columns that identify tokens, and the reports of tokens that could not be measured."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from daft_jax.analysis.coordinates import Study
from daft_jax.analysis.tokens import Token
from daft_jax.results.tables import resolve_manifest_names


class TokenLoss(NamedTuple):
    """A token, or one of its time points, that could not be measured."""

    token: Token
    reason: str
    time_point: str | None = None  # None if the entire token is lost


def build_token_columns(
    tokens: Sequence[Token], reserved_names: Sequence[str] = ()
) -> pl.DataFrame:
    """Return a row that identifies each token. Manifest columns in `reserved_names` are renamed."""

    def to_string_series(texts: Iterator[str]) -> pl.Series:
        return pl.Series([text or None for text in texts], dtype=pl.String)

    times = np.array([(*token.interval[:2], token.duration_s) for token in tokens], float)
    times = times.reshape(-1, 3)
    times[np.isnan(times[:, 2])] = np.nan
    columns = {
        "token": to_string_series(token.name for token in tokens),
        "source": to_string_series(token.result.source for token in tokens),
        "speaker": to_string_series(token.result.speaker for token in tokens),
        "label": to_string_series(token.label for token in tokens),
        "original_label": to_string_series(token.interval.label for token in tokens),
        "previous_label": to_string_series(token.previous_label for token in tokens),
        "next_label": to_string_series(token.next_label for token in tokens),
        **{
            name: pl.Series(values, nan_to_null=True)
            for name, values in zip(("start_s", "end_s", "duration_s"), times.T, strict=True)
        },
    }
    # With a tier, the manifest's label describes the recording, so it needs a separate column.
    included_names = {"speaker"} if any(token.tier for token in tokens) else {"speaker", "label"}
    manifest_names = dict.fromkeys(name for token in tokens for name in token.result.columns)
    output_names = resolve_manifest_names(
        (name for name in manifest_names if name not in included_names), [*columns, *reserved_names]
    )
    for name, output_name in output_names.items():
        columns[output_name] = to_string_series(
            token.result.columns.get(name, "") for token in tokens
        )
    return pl.DataFrame(columns)


def get_loss_reason(token: Token, study: Study) -> str | None:
    """Return why no measure can use `token`, or None if it is usable."""
    if token.excluded:
        return f"excluded: {token.excluded}"
    if token.loss_reason:
        return token.loss_reason
    return study.get_unit_loss(token.result)


def list_losses(tokens: Sequence[Token], study: Study) -> list[TokenLoss]:
    """Return a loss for each of `tokens` that no measure can use."""
    return [
        TokenLoss(token, reason) for token in tokens if (reason := get_loss_reason(token, study))
    ]


def build_loss_table(losses: Sequence[TokenLoss]) -> pl.DataFrame:
    """Return a row for each lost token, and for each lost time point of a retained token."""
    table = build_token_columns([loss.token for loss in losses], ["time_point", "reason"])
    return table.with_columns(
        time_point=pl.Series([loss.time_point for loss in losses], dtype=pl.String),
        reason=pl.Series([loss.reason for loss in losses], dtype=pl.String),
    )


def summarise_losses(tokens: Sequence[Token], losses: Sequence[TokenLoss]) -> pl.DataFrame:
    """Count retained and lost tokens by speaker and label, since losses are not random."""
    token_counts = collections.Counter((token.result.speaker, token.label) for token in tokens)
    loss_counts = collections.Counter[tuple[str, str]]()
    reasons: dict[tuple, collections.Counter[str]] = collections.defaultdict(collections.Counter)
    for token, reason, time_point in losses:
        loss_counts[key := (token.result.speaker, token.label)] += time_point is None
        reasons[key][reason if time_point is None else f"at one time point, {reason}"] += 1
    rows = [
        (
            *key,
            total,
            total - loss_counts[key],
            loss_counts[key],
            format_reason_counts(reasons[key]),
        )
        for key, total in sorted(token_counts.items())
    ]
    return pl.DataFrame(rows, ["speaker", "label", "tokens", "kept", "lost", "why"], orient="row")


def format_reason_counts(reasons: collections.Counter[str]) -> str:
    return "; ".join(f"{count} {reason}" for reason, count in reasons.most_common())
