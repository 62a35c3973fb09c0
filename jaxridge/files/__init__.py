"""The one reader of users' files.

formats   opens a file as an `InputFile` of cells, through text.py, parquet.py or libsvm.py
lines     splits lines of text into cells
bounds    finds the header and the rows among the lines of a text file or a spreadsheet
table     joins the sources into one table, and finds its columns by name
profiles  counts what each column holds, by the patterns in cells.py
plan      decides which columns are used, and as what
stream    gives those columns as data frames, a chunk at a time
dates     checks that the rows are in order of time
"""
