"""Writers of NetCDF, Zarr, raster and CSV files."""
