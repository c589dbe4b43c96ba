"""chat_test compares snug with recorded outputs; this checks that they are still Jinja2's."""

import importlib
import json
from pathlib import Path

import pytest

pytestmark = pytest.mark.filterwarnings("ignore:invalid escape sequence")  # one case has one on purpose


@pytest.fixture
def oracle(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).with_name("oracles"))
    return importlib.import_module("record_jinja")


def test_the_record_equals_live_jinja2(oracle):
    assert json.loads(oracle.RECORD.read_text()) == oracle.record(), "run tests/oracles/record_jinja.py"


def test_jinja2_rejects_exactly_the_faulty_cases(oracle):
    assert [source for source, output in oracle.record()["cases"] if output is None] == oracle.FAULTY
