import pickle
from pathlib import Path

import pytest

import jaxtutor as jt
from jaxtutor.data.errors import ArgumentAdvice


def test_advice_is_python_by_default_and_a_command_can_spell_it_as_a_flag():
    path = Path("encoding='odd'.txt")  # only the advice may be respelled, and not a file's name
    path.write_bytes(b"caf\xe9 au lait")
    with pytest.raises(ArgumentAdvice) as caught:
        jt.TextData.from_file(path)
    start = f"{path} is not utf-8 at byte 3. If it is text, name its encoding, as in"
    assert str(caught.value) == f"{start} encoding='cp1252' or 'utf-16-le'."
    as_flag = caught.value.message(lambda name, value: f"--{name} {value}")
    assert as_flag == f"{start} --encoding cp1252 or 'utf-16-le'."
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
