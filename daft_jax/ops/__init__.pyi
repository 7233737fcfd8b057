from .convolution import convolve as convolve
from .convolution import convolve_transposed as convolve_transposed
from .fusion.explanation import explain as explain
from .fusion.transform import fuse as fuse
from .options import device_options as device_options
from .options import plain_operations as plain_operations
