import re

from tests.support.python import CHECKOUT


def example(page, containing):
    """The page's Python block that holds this text."""
    blocks = re.findall(r"^```python\n(.*?)^```", (CHECKOUT / page).read_text(), re.DOTALL | re.MULTILINE)
    (code,) = [block for block in blocks if containing in block]
    return code


def run_example(page, containing):
    defined = {}
    exec(example(page, containing), defined)
    return defined
