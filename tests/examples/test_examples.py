import ast
import runpy
import sys

import pytest

import minirl
from tests.shared import ROOT

EXAMPLES = ROOT / "examples"
ROLES = {"word_count.py": ["policy"], "taboo.py": ["describer", "guesser"]}


@pytest.mark.parametrize("name", ROLES)
def test_an_example_trains_each_of_its_roles(name, tiny, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", [name, "--model", str(tiny()), "--steps", "2"])
    runpy.run_path(str(EXAMPLES / name), run_name="__main__")
    (folder,) = (tmp_path / "runs").iterdir()
    run = minirl.Run(folder)
    assert max(run.checkpoints) == 2 and "step 2: " in capsys.readouterr().out
    assert all(line[f"{role}/episodes"] for line in run.metrics for role in ROLES[name])


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda path: path.name)
def test_an_example_uses_only_public_names_and_the_standard_library(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert node.module.partition(".")[0] in sys.stdlib_module_names
        elif isinstance(node, ast.Import):
            assert {alias.name for alias in node.names} <= {"minirl", *sys.stdlib_module_names}
        elif isinstance(node, ast.Attribute) and getattr(node.value, "id", None) == "minirl":
            assert node.attr in minirl.__all__


def test_in_taboo_a_clue_earns_the_mean_of_its_guesses_and_a_foul_is_not_passed_on():
    replies, asked = iter([[" a Dog.", " furry."], [" dog", " moon", " dog, horse", " dog."]]), []

    def sample(prompts, **options):
        asked.extend(prompt[0]["content"] for prompt in prompts)
        return [[minirl.Completion((1,), (2,), (0.0,), text) for text in next(replies)]]

    episodes = runpy.run_path(str(EXAMPLES / "taboo.py"))["taboo"](["dog"], sample)
    assert [e.reward for e in episodes if e.role == "describer"] == [-1, 0.5]
    assert [e.reward for e in episodes if e.role == "guesser"] == [1, 0, 0, 1]
    assert len(asked) == 2 and "furry" in asked[1]
