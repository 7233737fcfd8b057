"""Migration of checkpoints written by earlier releases to the current format."""

from collections.abc import Collection
from typing import Any

import jax
import numpy as np
from flax import linen as nn

from daft_jax.layers.convolution import Conv
from daft_jax.models.conventions import MASK_PRIOR_LOGIT
from daft_jax.models.migration import LEGACY_MASK_OFFSET
from daft_jax.models.segmenter import Segmenter
from daft_jax.training.batching import peek_padded_batch
from daft_jax.training.sharding import copy_to_host
from daft_jax.training.state import TrainState, Variables
from daft_jax.training.steps import CompiledSteps
from input_pipeline.errors import InputError

# Format 1, until release 0.3, has no version field. Format 2 renames its `history` to `epochs`, so
# that those releases reject it.
FORMAT_VERSION = 2

type KeyPath = tuple[str, ...]


def migrate_checkpoint(
    metadata: dict[str, Any],
    state_arrays: dict[str, Any],
    *,
    expected_paths: Collection[str],
    data_fingerprint: str | None,
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return a checkpoint's metadata and state arrays, with the current format's keys.

    `migrate_mask_biases` converts the values, because it needs the task.

    Args:
        metadata: The checkpoint's custom metadata. In release 0.2.1 it has only `history`.
        state_arrays: The arrays of the stored train state, by their path in its pytree.
        expected_paths: The paths in the train state of the run that is resuming.
        data_fingerprint: That run's `TrainingData.contents`. An old checkpoint records none and
            adopts this one, since `train` has already checked it against the run's split.json.
    """
    if "history" in metadata:
        metadata = metadata | {"epochs": metadata["history"]}
    if "contents" in metadata:
        return metadata, state_arrays
    new_fields: dict[str, Any] = {"contents": data_fingerprint, "unfinished": {}, "recipe": {}}
    return metadata | new_fields, move_adam_momentum_to_muon(state_arrays, expected_paths)


def move_adam_momentum_to_muon(
    state_arrays: dict[str, Any], expected_paths: Collection[str]
) -> dict[str, Any]:
    """Convert the optimiser state of kernels outside the backbone, which Adam used to update.

    Adam's first moment becomes Muon's momentum, and its second moment is dropped.
    """
    migrated_arrays = dict(state_arrays)
    for path in expected_paths:
        adam_path = path.replace("/muon/", "/adam/")
        if path not in state_arrays and adam_path in state_arrays:
            migrated_arrays[path] = migrated_arrays.pop(adam_path)
            migrated_arrays.pop(adam_path.replace("/mu/", "/nu/", 1), None)
    return migrated_arrays


def find_mask_heads(steps: CompiledSteps, state: TrainState) -> set[KeyPath]:
    """Trace a train step, and return the module path of each mask head that it calls.

    Names cannot identify the heads, because the task may use a user's module.
    """
    head_paths, segmenter_paths = set[KeyPath](), set[KeyPath]()

    def record_module(method: Any, args: Any, kwargs: Any, context: Any) -> Any:
        module = context.module
        if isinstance(module, Segmenter):
            segmenter_paths.add(module.path)
        elif isinstance(module, Conv) and module.initial_bias == MASK_PRIOR_LOGIT:
            head_paths.add(module.path)
        return method(*args, **kwargs)

    with nn.intercept_methods(record_module):
        jax.eval_shape(steps.apply_update, state, peek_padded_batch(steps.task.data))
    for path in segmenter_paths:
        if not any(head_path[: len(path)] == path for head_path in head_paths):
            raise InputError(
                "the checkpoint is from release 0.3, whose Segmenter added -4 to its logits, and "
                "this subclass does not call classify_pixels, so it has no known bias to add "
                "that to; train in a new directory"
            )
    return head_paths


def migrate_mask_biases(
    steps: CompiledSteps, state: TrainState, best_variables: Variables | None
) -> tuple[TrainState, Variables | None]:
    """Fold the offset that format 1's networks added to their mask logits into the heads' biases.

    Copies of the parameters in the optimiser state, such as averaged iterates, are shifted too.
    """
    bias_paths = {(*path, "bias") for path in find_mask_heads(steps, state)}
    if not bias_paths:
        return state, best_variables
    state = copy_to_host(state)
    params = state.variables["params"]

    def to_key_path(path: Any) -> KeyPath:
        return tuple(jax.tree_util.keystr((key,), simple=True) for key in path)

    param_paths = {to_key_path(path) for path, _ in jax.tree.leaves_with_path(params)}
    # A task with several networks nests each one's parameters under a prefix.
    bias_paths = bias_paths & param_paths or {
        path for path in param_paths for suffix in bias_paths if path[-len(suffix) :] == suffix
    }
    offsets = jax.tree.map_with_path(
        lambda path, leaf: np.full_like(
            leaf, LEGACY_MASK_OFFSET * (to_key_path(path) in bias_paths)
        ),
        params,
    )

    def shift_params(variables: Variables) -> Variables:
        return variables | {"params": jax.tree.map(np.add, variables["params"], offsets)}

    def shift_if_copy(path: Any, leaf: Any, initial_leaf: Any) -> Any:
        """Shift a leaf that the optimiser initialises to a copy of a mask bias."""
        is_copy = to_key_path(path)[-1:] == ("bias",) and np.all(initial_leaf == LEGACY_MASK_OFFSET)
        return leaf + initial_leaf if is_copy else leaf

    initial_optimizer_state = jax.device_get(jax.jit(steps.task.start)(offsets))
    optimizer_state = jax.tree.map_with_path(
        shift_if_copy, state.optimizer, initial_optimizer_state
    )
    state = TrainState(state.step, shift_params(state.variables), optimizer_state)
    return steps.devices.replicate_tree(state), best_variables and shift_params(best_variables)
