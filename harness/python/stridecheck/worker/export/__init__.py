"""Writes a standalone script for a case. It needs no PyTorch, because it reads the worker's source and runs none of it.

A script is the case's data as literals, and the top-level definitions that the case reaches, copied line by
line. A table loses the rows that the case does not use, and a function the `if` statements that do nothing in it.

    script.py    puts a script together
    checks.py    what goes into the script of each kind of case
    own_code.py  the user's own files, which are copied whole
    source.py    a file as a list of top-level statements
    linker.py    gathers the statements that a script needs
    branches.py  which branches the case cannot reach
    literals.py  values as source
    layout.py    comments and imports in few lines
    verify.py    the last check, before a script is printed
    runtime/     what only a script runs
"""
