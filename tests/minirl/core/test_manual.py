"""The library's manual against the code."""

import ast
import re
from dataclasses import fields

import minirl
from tests.shared import ROOT

PAGE = (ROOT / "docs" / "library.md").read_text(encoding="utf-8")


def test_the_table_of_settings_has_every_field_with_its_default_and_whether_a_resume_may_change_it():
    rows = re.findall(r"^\| `(\w+)`( \\\*)? \| `(.+?)` \|", PAGE.partition("\n## Settings")[2].split("\n## ")[0], re.M)
    listed = {name: (ast.literal_eval(default), bool(star)) for name, star, default in rows}
    assert listed == {spec.name: (spec.default, spec.metadata["may_change"]) for spec in fields(minirl.Config)}


def test_every_public_name_is_in_the_page():
    names = PAGE.partition("\n## Public names")[2].split("\n## ")[0]
    assert set(minirl.__all__) - set(re.findall(r"`(\w+)[`(]", names)) == set()
