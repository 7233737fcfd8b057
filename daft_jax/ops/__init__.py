"""The convolution primitive, and the compiler that generates its fused CPU kernels.

Imports are lazy, so that a cached program can load its kernels without importing the compiler.
See docs/kernel-compiler.md.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
