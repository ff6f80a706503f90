"""All that knows the insides of Numba or LLVM: compiling, caching, the SIMD type and small linear algebra."""
