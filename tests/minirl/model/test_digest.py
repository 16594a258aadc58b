import shutil

import pytest
import torch
from safetensors.torch import save_file

import minirl
from minirl.model.digest import weights_digest


def test_a_folders_weights_keep_their_id_when_copied_or_sharded(tiny, tmp_path):
    folders = [
        tiny("gemma3"),
        shutil.copytree(tiny("gemma3"), tmp_path / "copy"),
        tiny("gemma3", max_shard_size="40KB"),
    ]
    assert len({minirl.find_model(folder).weights_id() for folder in folders}) == 1


@pytest.mark.parametrize(("name", "place"), [("norm", 3), ("large", 0), ("large", -1), ("large", slice(400, 500))])
def test_a_change_to_one_tensor_changes_the_digest(tmp_path, name, place):
    tensors, path = {"large": torch.ones(1024, 1024), "norm": torch.ones(8)}, tmp_path / "model.safetensors"
    save_file(tensors, path)
    before = weights_digest([path])
    tensors[name][place] = 0
    save_file(tensors, path)
    assert weights_digest([path]) != before


def test_a_file_that_is_no_safetensors_is_refused_by_name(tmp_path):
    (tmp_path / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(minirl.InputError, match=r"model\.safetensors is damaged"):
        weights_digest([tmp_path / "model.safetensors"])
