"""Notes what each module takes and gives while a failing case runs again. The driver compares the two sides' notes.

digest.py           a few numbers that stand for a tensor
sources.py          files and lines
labels.py           the names of a model's modules
tracer.py           watches the modules of one process
optimizer_watch.py  sees the gradients that an optimizer gets
on_ranks.py         puts a tracer around an engine or a trainer
one_device.py       puts a tracer around the reference
"""
