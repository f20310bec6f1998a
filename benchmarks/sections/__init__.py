"""Each module here is a section of the benchmark, and is found by its name. It has:

- `prepare(settings)`, which makes the products that it needs and is not timed;
- `measure(settings)`, which returns a `Report`: tables, and any rows for the README.

`run.py --docs` puts the tables between `<!-- NAME -->` and `<!-- end of NAME -->` in
docs/performance.md. docs/internals/benchmarks.md has an example.
"""
