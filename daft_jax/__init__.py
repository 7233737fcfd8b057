"""DAFT-Net and its relatives in JAX, and an ultrasound tongue tracker built on them.

The public names are listed in `__init__.pyi`, where editors and type checkers see them too. Each is
imported when it is first used, so `import daft_jax` alone loads no JAX.
"""

import lazy_loader

from daft_jax.utils.cuda_driver import skip_unusable_cuda_check
from input_pipeline.errors import InputError

__version__ = "0.4.0"

__getattr__, _, _lazy_names = lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted([*_lazy_names, InputError.__name__])

skip_unusable_cuda_check()


def __dir__() -> list[str]:
    return list(__all__)
