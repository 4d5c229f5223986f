"""Times the ops beside their peers. See `python -m bench --help`.

`work/` says what is timed, `suites/` at which sizes and against which limits, and `clocks` how.
`runner` measures, `results` judges and stores, and `report` and `chart` turn that into the docs' figures.
"""
