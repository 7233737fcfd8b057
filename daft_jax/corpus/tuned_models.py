"""The choice between the requested model and one that was fine-tuned on the table's corrections."""

import logging
from pathlib import Path

from daft_jax.inference.store import DEFAULT_MODEL, is_model_directory, load_model
from daft_jax.models.trained_model import Model
from daft_jax.results.record import Record
from daft_jax.results.store import Results
from input_pipeline.errors import InputError

logger = logging.getLogger(__name__)


def select_model(model: Model | str | Path, previous: Results | None) -> Model | str | Path:
    """Return the tuned model of `previous`, if `model` is the default or the one that it replaced.

    Raises:
        InputError: The tuned model is missing, or it is unknown whether it replaced `model`.
    """
    if not (previous and (record := previous.record).tuned_model):
        return model
    if model != DEFAULT_MODEL:
        model = model if isinstance(model, Model) else load_model(model)
        if get_tuned_name(model, previous.directory):
            return model
        if model.digest not in (record.base_model_digest, load_model().digest):
            if record.base_model_digest:
                return model
            raise InputError(
                f"{previous.table} was fine-tuned; omit `model` to keep its tuned model, or add "
                "`discard_tuning`"
            )
    run_directory = previous.directory.resolve() / record.tuned_model
    if not is_model_directory(run_directory):
        raise InputError(
            f"{previous.table} was fine-tuned, but {run_directory} is missing; restore it, or add "
            "`discard_tuning`"
        )
    logger.info("keeping the fine-tuned model %s; `discard_tuning` replaces it", record.tuned_model)
    return run_directory


def get_tuned_name(model: Model, results_directory: Path) -> str:
    """Return the name of the model's run directory if it is in `results_directory`, or ""."""
    if model.folder and model.folder.parent == results_directory.resolve():
        return model.folder.name
    return ""


def get_base_digest(record: Record) -> str:
    """Return the digest of the model that traced a table before any fine-tuning."""
    return record.base_model_digest if record.tuned_model else record.model_digest
