"""The one reader of users' files.

table    files become named columns of cells (text.py and plain.py do it for CSV and sheets)
survey   what each column holds
plan     which columns are used, and how
stream   those columns as numbers, a chunk at a time
"""
