"""Each module here is a section of the benchmark, and is found by its name. It has:

- `prepare(settings)`, which makes the products that it needs and is not timed;
- `measure(settings)`, which returns Markdown, empty if no chosen workload concerns it.

`run.py --docs` puts that between the section's markers in docs/performance.md.
"""
