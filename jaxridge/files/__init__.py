"""The one reader of users' files.

formats  a file becomes a `Source` of cells: text and sheets by text.py and bounds.py
table    the sources one after another, and their columns by name
survey   what each column holds, going by cells.py
plan     which columns are used, and how
stream   those columns as data frames, a block at a time
"""
