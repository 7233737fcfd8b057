"""Tracing of a Python call whose arguments and results mix arrays with static values."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr

NNX_CONTEXT_TAG = "daft_jax.fuse"


class TracedCall(NamedTuple):
    """A call as a jaxpr, its operands, and a function from its results to the call's result."""

    program: ClosedJaxpr
    operands: list[Any]
    unflatten_fn: Callable[[Sequence[Any]], Any]


def is_abstract_array(node: Any) -> bool:
    return isinstance(node, jax.core.Tracer | jax.ShapeDtypeStruct)


def is_nnx_object(node: Any) -> bool:
    nnx = sys.modules.get("flax.nnx")  # no value can be an NNX object unless it is imported
    return nnx is not None and isinstance(node, nnx.Pytree | nnx.Variable)


def is_mutable_nnx_object(node: Any) -> bool:
    """Return whether `node` is an NNX object of the current trace. Others are read-only."""
    if not is_nnx_object(node):
        return False
    is_variable = isinstance(node, sys.modules["flax.nnx"].Variable)
    return node._can_update if is_variable else node._pytree__state.trace_state.is_valid()


def partition_leaves(
    tree: Any, predicate: Callable[[Any], bool], is_leaf: Callable[[Any], bool] = lambda _: False
) -> tuple[list[Any], Callable[[Sequence[Any]], Any]]:
    """Return the leaves that satisfy `predicate`, and a function from new leaves to a new `tree`.

    Subtrees without such leaves are not flattened, so their dicts keep their order.
    """
    leaves, structure = jax.tree.flatten(
        tree, lambda node: is_leaf(node) or not any(map(predicate, jax.tree.leaves(node, is_leaf)))
    )
    # `unflatten_leaves` outlives the trace, so it must hold no reference to the selected tracers.
    other_leaves = {index: leaf for index, leaf in enumerate(leaves) if not predicate(leaf)}
    indices = range(len(leaves))

    def unflatten_leaves(new_leaves: Sequence[Any]) -> Any:
        replacements = iter(new_leaves)
        return jax.tree.unflatten(
            structure,
            [other_leaves[i] if i in other_leaves else next(replacements) for i in indices],
        )

    return list(filter(predicate, leaves)), unflatten_leaves


def trace_call(function: Callable[..., Any], arguments: Any) -> TracedCall:
    """Trace `function(arguments)`. Concrete arrays stay concrete.

    Traced values that `function` closes over become operands.
    """
    arrays, unflatten_arguments = partition_leaves(arguments, is_abstract_array)
    unflatten_fns = []

    def call_flat(*tracers: Any) -> list[Any]:
        result = function(unflatten_arguments(tracers))
        results, unflatten_fn = partition_leaves(result, is_abstract_array)
        unflatten_fns.append(unflatten_fn)
        return results

    program = jax.make_jaxpr(call_flat)(*arrays)
    is_traced = [isinstance(constant, jax.core.Tracer) for constant in program.consts]
    if any(is_traced):
        closed_program, constants = program, list(program.consts)
        closure = [constant for constant, flag in zip(constants, is_traced, strict=True) if flag]

        def call_with_closure(closure_values: list[Any], *tracers: Any) -> list[Any]:
            values = iter(closure_values)
            pairs = zip(constants, is_traced, strict=True)
            bound_constants = [next(values) if flag else constant for constant, flag in pairs]
            return jax.core.eval_jaxpr(closed_program.jaxpr, bound_constants, *tracers)

        program, arrays = jax.make_jaxpr(call_with_closure)(closure, *arrays), closure + arrays
    return TracedCall(program, arrays, unflatten_fns[0])


def unbind_nnx_method(function: Callable[..., Any], args: Any) -> tuple[Callable[..., Any], Any]:
    """Make the module of a bound NNX method, or a callable NNX module, the first argument."""
    method = function.__call__ if is_nnx_object(function) else function  # type: ignore[operator]
    if inspect.ismethod(method) and is_nnx_object(method.__self__):
        return method.__func__, (method.__self__, *args)
    return function, args


def call_as_pure_function(
    call_fn: Callable[[Callable[..., Any], Any], Any],
    function: Callable[..., Any],
    args: Any,
    kwargs: Any,
) -> Any:
    """Return `call_fn(pure_fn, arguments)`, where `pure_fn(arguments)` calls `function`.

    Flax NNX objects among the arguments are mutable. `pure_fn` returns their updates with its
    result, and they are applied to the caller's objects, as NNX's own transformations do.
    """
    function, args = unbind_nnx_method(function, args)
    leaves, unflatten_arguments = partition_leaves(
        (args, kwargs),
        lambda node: is_abstract_array(node) or is_mutable_nnx_object(node),
        is_nnx_object,
    )

    def call_flat(*new_leaves: Any) -> Any:
        new_args, new_kwargs = unflatten_arguments(new_leaves)
        return function(*new_args, **new_kwargs)

    if any(map(is_nnx_object, leaves)):
        from flax.nnx.transforms.general import merge_inputs, split_inputs

        pure_fn = merge_inputs(call_flat, ctxtag=NNX_CONTEXT_TAG)
        return split_inputs(
            lambda *arguments: call_fn(lambda arguments: pure_fn(*arguments), arguments),
            ctxtag=NNX_CONTEXT_TAG,
        )(*leaves)

    def call_and_split(arguments: Any) -> Any:
        # Flattening a new NNX object as a pytree would duplicate its shared variables.
        result = call_flat(*arguments)
        has_objects = any(map(is_nnx_object, jax.tree.leaves(result, is_nnx_object)))
        return sys.modules["flax.nnx"].split(result) if has_objects else (None, result)

    graphdef, state = call_fn(call_and_split, leaves)
    return state if graphdef is None else sys.modules["flax.nnx"].merge(graphdef, state)


def trace_without_updates(function: Callable[..., Any], args: Any, kwargs: Any) -> ClosedJaxpr:
    """Return the jaxpr that `fuse` traces for a call, leaving any NNX arguments unchanged."""
    programs = []

    def record_program(pure_fn: Callable[..., Any], arguments: Any) -> Any:
        program, _, unflatten_fn = trace_call(pure_fn, arguments)
        programs.append(program)
        return unflatten_fn(program.out_avals)

    def convert_leaf(leaf: Any) -> Any:
        if not isinstance(leaf, jax.Array | np.ndarray | np.generic):
            return leaf
        aval = jax.typeof(leaf)
        return jax.ShapeDtypeStruct(
            aval.shape, aval.dtype, sharding=aval.sharding, weak_type=aval.weak_type
        )

    function, args = unbind_nnx_method(function, args)
    # Unflattening copies NNX objects, so only the copies receive the abstract updates.
    call_as_pure_function(record_program, function, *jax.tree.map(convert_leaf, (args, kwargs)))
    return programs[0]
