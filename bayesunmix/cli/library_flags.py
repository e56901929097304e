"""The flags that control how a library and known fractions are read."""

from bayesunmix.cli.flags import FlagSpecs

ORIENTATIONS = ("rows", "columns")
LIBRARY_FLAGS: FlagSpecs = {  # without the prefix `library_`, keywords of `read_library`
    "class_column": {"metavar": "NAME", "help": "the library's column of classes"},
    "classes": {"metavar": "LIST", "help": "the classes to keep and merge, as in soil,plant=pv+npv"},
    "library_variable": {"metavar": "NAME", "help": "the array to read, where the file holds several"},
    "library_sheet": {"metavar": "NAME", "help": "the sheet to read, where a workbook holds several"},
    "library_spectra_in": {
        "choices": ORIENTATIONS,
        "help": "whether a table's spectra are its rows or columns",
    },
    "library_value_column": {"metavar": "NAME", "help": "the column of values, where a spectrum has several"},
    "library_sensor": {"metavar": "NAME", "help": "the sensor of the library's bands"},
    "library_wavelengths": {"metavar": "LIST", "help": "the bands' centres, with commas, or a file of them"},
    "library_wavelength_units": {"metavar": "UNITS", "help": "nm, um or cm-1"},
    "library_scale": {"type": float, "metavar": "X", "help": "the factor for the stored values, as in 0.01"},
    "library_offset": {"type": float, "metavar": "X", "help": "the offset that is added after scaling"},
}
KNOWN_FRACTION_FLAGS: FlagSpecs = {  # without the prefix `known_fractions_`, keywords of `read_fractions`
    "known_fractions_sheet": {"metavar": "NAME", "help": "the sheet to read, where a workbook holds several"},
    "known_fractions_samples_in": {
        "choices": ORIENTATIONS,
        "help": "whether the samples are rows or columns",
    },
}
