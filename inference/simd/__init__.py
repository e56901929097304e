"""A SIMD vector type for Numba, with its arithmetic, memory access, random numbers and compilation.

Per-pixel linear algebra involves matrices too small for BLAS, and Numba does not vectorise outer loops.
A `Lanes` value holds one float32 for each of `LANE_COUNT` pixels and has the arithmetic of a scalar, so a
kernel is written as for a single pixel. LLVM maps the value to the processor's vector registers.

Kernels use Numba's and llvmlite's internals only through this package.
"""
