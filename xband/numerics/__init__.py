"""Array routines.

numba is slow to import, so a module that holds kernels is imported inside the function that needs it.
"""
