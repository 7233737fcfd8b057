"""CPU code generation: kernels emitted as LLVM IR for static shapes, and called through XLA's FFI.

In this package a kernel is a compiled function. The array that `convolve` takes as `kernel` is
called the filter, or the weights. Channels are a convolution's inputs and features its outputs.
Sizes, strides and offsets count float32 elements unless stated otherwise.
"""
