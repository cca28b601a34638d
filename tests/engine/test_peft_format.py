import json

import numpy as np
import pytest
import torch
from oracles import plain_logp, random_adapter, random_rows, tiny
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

from titer.engine.model import Model
from titer.engine.peft_format import load_adapter, save_adapter
from titer.engine.scorer import Scorer
from titer.engine.specs import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from titer.errors import InputError


@pytest.fixture(scope="module")
def model():
    return Model(tiny())


@pytest.fixture
def folder(model, tmp_path):
    save_adapter(random_adapter(model.dims, 1), model.dims, tmp_path, "maker/tiny")
    return tmp_path


@pytest.mark.parametrize("targets", [["q_proj", "v_proj"], "all-linear"])
@pytest.mark.parametrize("rslora", [False, True])
def test_an_adapter_saved_by_peft_gives_its_log_probs(model, tmp_path, targets, rslora):
    config = LoraConfig(r=4, target_modules=targets, use_rslora=rslora, init_lora_weights=False)
    oracle, rows = get_peft_model(tiny(), config).eval(), random_rows(0)
    oracle.save_pretrained(tmp_path)
    [ours] = Scorer(model, rows)([load_adapter(tmp_path, model.dims)])
    with torch.no_grad():
        np.testing.assert_allclose(ours.logp, plain_logp(oracle, rows), atol=1e-4)


def test_a_renamed_or_missing_tensor_is_named(model, folder):
    tensors = load_file(folder / ADAPTER_WEIGHTS)
    name = "base_model.model.model.layers.1.mlp.up_proj.lora_B.weight"
    moved = tensors.pop(name)
    save_file({**tensors, name.replace("mlp", "ffn"): moved}, folder / ADAPTER_WEIGHTS)
    with pytest.raises(InputError, match=r"layers\.1\.ffn\.up_proj"):
        load_adapter(folder, model.dims)
    save_file(tensors, folder / ADAPTER_WEIGHTS)
    with pytest.raises(InputError, match=r"layers\.1\.mlp\.up_proj\.lora_B\.weight is missing"):
        load_adapter(folder, model.dims)


def test_another_base_model_is_named(model, folder):
    load_adapter(folder, model.dims, "mirror/tiny")
    with pytest.raises(InputError, match="maker/tiny, not maker/other"):
        load_adapter(folder, model.dims, "maker/other")
    with pytest.raises(InputError, match="where this model needs"):
        load_adapter(folder, Model(tiny(intermediate_size=64)).dims)


@pytest.mark.parametrize(
    ("option", "value"),
    [
        ("use_dora", True),
        ("alpha_pattern", {"q_proj": 2}),
        ("init_lora_weights", "pissa"),
        ("bias", "all"),
    ],
)
def test_an_unsupported_option_is_named(model, folder, option, value):
    config = json.loads((folder / ADAPTER_CONFIG).read_text())
    (folder / ADAPTER_CONFIG).write_text(json.dumps({**config, option: value}))
    with pytest.raises(InputError, match=option):
        load_adapter(folder, model.dims)
