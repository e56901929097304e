"""Readers of files with named arrays: NumPy, MATLAB, NetCDF, HDF5 and Zarr."""
