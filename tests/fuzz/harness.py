"""Coverage-guided fuzzing of the request and answer parsers. Needs `pip install atheris`.

    python -m tests.fuzz.harness requests -max_total_time=60
    python -m tests.fuzz.harness streams -max_total_time=60
    python -m tests.fuzz.harness answers -max_total_time=60

A failing input is saved in the temporary directory; give its path in place of the option to run it again.
"""

import sys
import tempfile

import atheris

with atheris.instrument_imports(include=["gateway"]):
    from tests.fuzz import properties

if __name__ == "__main__":
    target = getattr(properties, sys.argv[1])
    options = [f"-artifact_prefix={tempfile.gettempdir()}/", "-max_len=600", "-len_control=0"]
    atheris.Setup([sys.argv[0], *options, *sys.argv[2:]], target)
    atheris.Fuzz()
