"""Normalisation, padding and hashing of batches from lists, iterators or tf.data."""

import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from input_pipeline.errors import InputError

type Batch = dict[str, np.ndarray]


@dataclass(frozen=True)
class TrainingData:
    """A seekable stream of batches, from which a run can resume without replaying earlier steps.

    Attributes:
        batches: A function from a 0-based step to an iterable of the batches from that step on.
            Each batch is this host's shard, as a dict of arrays `[batch, ...]` with an `image`.
        steps_per_epoch: The number of batches between two validations.
        validation: The validation batches, which are not sharded by host. They are iterated once
            per epoch.
        contents: A fingerprint that changes whenever the data change. If it is None, a resumed run
            reads its earlier batches again to compare them with the checkpoint's.
    """

    batches: Callable[[int], Iterable[Any]]
    steps_per_epoch: int
    validation: Iterable[Any] = ()
    contents: str | None = None


def as_training_data(
    data: TrainingData | Iterable[Any],
    *,
    validation: Iterable[Any] | None = None,
    steps_per_epoch: int | None = None,
    contents: str | None = None,
) -> TrainingData:
    """Wrap `data`. A list or a tf.data dataset is repeated, and an iterator is consumed once."""
    if any(isinstance(batches, Mapping | np.ndarray) for batches in (data, validation)):
        raise InputError(
            "data and validation must be iterables of batches, "
            "such as [{'image': images, 'mask': masks}]"
        )
    if not isinstance(data, TrainingData):
        data = TrainingData(repeat_batches(data), steps_per_epoch or count_batches(data))
    validation = data.validation if validation is None else validation
    if isinstance(validation, Iterator):
        validation = list(map(as_batch, validation))
    return replace(
        data,
        steps_per_epoch=steps_per_epoch or data.steps_per_epoch,
        validation=validation,
        contents=contents or data.contents,
    )


def count_batches(batches: Any) -> int:
    try:
        batch_count = len(batches)
    except TypeError:
        raise InputError("data has no length, so steps_per_epoch is required") from None
    if not batch_count:
        raise InputError("data contains no batches")
    return batch_count


def repeat_batches(batches: Iterable[Any]) -> Callable[[int], Iterator[Any]]:
    """Return a `TrainingData.batches` function that repeats `batches` until a pass is empty."""

    def iter_repeatedly() -> Iterator[Any]:
        is_exhausted = False
        while not is_exhausted:
            is_exhausted = True
            for batch in batches:
                is_exhausted = False
                yield batch

    return lambda first_step: itertools.islice(iter_repeatedly(), first_step, None)


def peek_first_batch(data: TrainingData, *, can_seek: bool) -> tuple[Batch, TrainingData]:
    """Return the first batch, and single-use data that still start with that batch.

    `data.batches` is called again for a later step only if `can_seek`, because an underlying
    iterator has already consumed the first batch.
    """
    remaining_batches = iter(data.batches(0))
    if (first_batch := next(remaining_batches, None)) is None:
        raise InputError("data contains no batches")

    def iter_batches(first_step: int) -> Iterable[Any]:
        if first_step and can_seek:
            return data.batches(first_step)
        return itertools.islice(itertools.chain([first_batch], remaining_batches), first_step, None)

    return as_batch(first_batch), replace(data, batches=iter_batches)


def check_images(data: TrainingData, check_fn: Callable[[np.ndarray], None]) -> TrainingData:
    """Return `data`, with `check_fn` applied to the images of each batch as it is read."""

    def check_batch(raw_batch: Any) -> Any:
        check_fn(as_batch(raw_batch, copy=False)["image"])
        return raw_batch

    class CheckedValidation:
        def __iter__(self) -> Iterator[Any]:
            return map(check_batch, data.validation)

    return replace(
        data,
        batches=lambda first_step: map(check_batch, data.batches(first_step)),
        validation=CheckedValidation(),
    )


def peek_padded_batch(data: TrainingData) -> Batch:
    """Return the first batch as a train step receives it, for tracing. It is not consumed."""
    first_batch, _ = peek_first_batch(data, can_seek=True)
    (batch,) = BatchPadder(multiple=jax.local_device_count())(first_batch)
    return {name: np.concatenate([array] * jax.process_count()) for name, array in batch.items()}


def as_batch(raw_batch: Any, *, copy: bool = True) -> Batch:
    """Convert a mapping, an (images, masks) pair or an array of images to a dict of arrays."""
    if not isinstance(raw_batch, Mapping):
        elements = raw_batch if isinstance(raw_batch, tuple | list) else [raw_batch]
        if len(elements) > 2:
            raise InputError("a batch must be a dict of arrays, or a pair of images and masks")
        raw_batch = dict(zip(("image", "mask"), elements, strict=False))
    if "image" not in raw_batch:
        raise InputError(
            f"a batch needs the model's input as 'image', but its keys are {list(raw_batch)}"
        )
    # Strings and objects, such as file names, cannot be transferred to a device.
    arrays = {name: np.asarray(values) for name, values in raw_batch.items()}
    batch = {name: array for name, array in arrays.items() if array.dtype.kind not in "OSUT"}
    shapes = {name: array.shape for name, array in batch.items()}
    if "image" not in batch or {shape[:1] for shape in shapes.values()} - {shapes["image"][:1]}:
        raise InputError(f"a batch's arrays must have the same first axis, but have {shapes}")
    if not batch["image"].size:
        raise InputError("a batch is empty")
    # Batches are read ahead, and a generator may reuse its buffers for the next batch.
    return {
        name: array.copy() if copy and array.flags.writeable else array
        for name, array in batch.items()
    }


class BatchPadder:
    """Pads batches to the largest size so far, so that a short batch causes no recompilation.

    The size is rounded up to `multiple`. Padding repeats the batch's examples with a `weight` of 0.
    """

    def __init__(self, multiple: int) -> None:
        self._multiple, self._padded_size = multiple, 0

    def __call__(self, *batches: Batch) -> list[Batch]:
        max_size = max(len(batch["image"]) for batch in batches)
        self._padded_size = max(self._padded_size, max_size + -max_size % self._multiple)
        return list(map(self._pad_batch, batches))

    def _pad_batch(self, batch: Batch) -> Batch:
        batch_size = len(batch["image"])
        batch = batch | {"weight": batch.get("weight", np.ones(batch_size)).astype(np.float32)}
        if batch_size == self._padded_size:
            return batch
        indices = np.arange(self._padded_size)
        padded_batch = {name: array[indices % batch_size] for name, array in batch.items()}
        padded_batch["weight"][batch_size:] = 0
        return padded_batch


class ExampleHasher:
    """An order-independent hash of examples, so that shuffling does not change the fingerprint."""

    def __init__(self) -> None:
        self._sum = np.zeros(4, np.uint32)

    def add_batch(self, batch: Batch, split: str = "train") -> Batch:
        """Add the examples of `batch` to the hash, and return `batch`."""
        for index in range(len(batch["image"])):
            example_hash = hashlib.sha256(split.encode())
            for name in sorted(batch):
                example_hash.update(batch[name][index].tobytes())
            self._sum += np.frombuffer(example_hash.digest(), np.uint32, count=len(self._sum))
        return batch

    def compute_fingerprint(self) -> str:
        """Return the hash of the examples of all hosts. Every host must call this method."""
        if jax.process_count() == 1:
            return self._sum.tobytes().hex()
        return multihost_utils.process_allgather(self._sum).sum(0, np.uint32).tobytes().hex()
