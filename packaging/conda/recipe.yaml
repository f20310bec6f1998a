# rattler-build build --recipe packaging/conda --channel conda-forge
package:
  name: ferrule
  version: 0.3.0

source:
  path: ../..

build:
  number: 0
  skip: not linux
  script: python -m pip install . --no-deps --no-build-isolation
  python:
    entry_points:
      - ferrule = ferrule._cli:main

requirements:
  build:
    - ${{ compiler('c') }}
    - ${{ stdlib('c') }}
    - ninja
    - pkg-config
  host:
    - python
    - pip
    - meson-python >=0.15
    - cffi >=1.15
  run:
    - python
    # A program starts Python through its shared library, which is a package of its own.
    - if: match(python, ">=3.14")
      then: libpython
    - cffi >=1.15
    - numpy >=1.21
    - pytorch >=2.0

tests:
  # The doctor builds and runs a C and a Fortran program, the first of which starts torch.
  - script:
      - ferrule doctor | tee report
      - grep "^ok *embedding" report
      - grep "^ok *fortran" report
    requirements:
      run:
        - c-compiler
        - fortran-compiler
        - pytorch * cpu*

about:
  summary: Call machine-learned models from Fortran, C and C++ simulations, in process
  license: MIT
  license_file: LICENSE
