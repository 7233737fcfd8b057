"""A hash of a traced program that does not depend on the order of independent operations.

That order differs between processes if the traced function iterates over a set of strings.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from daft_jax.ops import plain_operations

STATEMENT_PATTERN = re.compile(r" *(?:(?P<result>%\w+)(?::\d+)? = )?(?P<operation>.*)")
VALUE_PATTERN = re.compile(r"%\w+")
# The suffix that makes the name of a function or of a loop variable unique.
NAME_SUFFIX_PATTERN = re.compile(r"(@\w+?|%iterArg)(?:_\d+)+\b")


def iter_constants(jaxpr: Any) -> Iterator[Any]:
    """Yield the arrays that `jaxpr` and the programs nested in it close over."""
    yield from getattr(jaxpr, "consts", ())
    for equation in jaxpr.eqns:
        yield from (
            atom.val for atom in equation.invars if isinstance(atom, Literal) and np.ndim(atom.val)
        )
        for value in jax.tree.leaves(list(equation.params.values())):
            if hasattr(value, "eqns"):
                yield from iter_constants(value)


def hash_to_integer(content: bytes) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])


def iter_statement_hashes(stablehlo_text: str) -> Iterator[int]:
    """Yield a hash of each statement, in which an operand stands for the statement that defines it.

    An addition has the sum of its operands' hashes, so the order of a sum's terms has no effect.
    """
    value_hashes = dict[str, int]()

    def get_value_hash(name: str) -> int:
        return value_hashes.get(name) or hash_to_integer(name.encode())

    for match in STATEMENT_PATTERN.finditer(NAME_SUFFIX_PATTERN.sub(r"\1", stablehlo_text)):
        operation = match["operation"]
        operand_hashes = list(map(get_value_hash, VALUE_PATTERN.findall(operation)))
        if operation.startswith("stablehlo.add "):
            statement_hash = sum(operand_hashes) % 2**64
        else:
            description = f"{VALUE_PATTERN.sub('%', operation)}{operand_hashes}"
            yield (statement_hash := hash_to_integer(description.encode()))
        if match["result"]:
            value_hashes[match["result"]] = statement_hash


def compute_program_hash(function: Callable[..., Any], *args: Any) -> str:
    """Return the hash of the StableHLO of `function`, which is the same on every platform."""
    with plain_operations(), jax.default_matmul_precision("highest"):
        traced = jax.jit(lambda *args: function(*args)).trace(*args)
        program = traced.lower(lowering_platforms=("cpu",)).as_text()
    hashes = set(iter_statement_hashes(program))
    for constant in iter_constants(traced.jaxpr):  # the text omits the values of large constants
        is_key = jax.dtypes.issubdtype(jax.typeof(constant).dtype, jax.dtypes.prng_key)
        values = np.asarray(jax.random.key_data(constant) if is_key else constant)
        hashes.add(hash_to_integer(values.tobytes()))
    return f"{hash_to_integer(repr(sorted(hashes)).encode()):016x}"
