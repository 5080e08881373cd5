"""Finds files and reads them, in every format and column form."""
