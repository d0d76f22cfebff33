"""Weights in PyTorch's own format, which are read without running anything in them."""

import json
import os
import pickle
import zipfile

import pytest

import jaxtutor as jt
from tests.io import reference
from tests.support import close, import_torch

IDS = [3, 0, 11, 7, 3]
TENSORS = reference.random_tensors()


@pytest.fixture
def folder(tmp_path):
    (reference.write_checkpoint(tmp_path, TENSORS) / "model.safetensors").unlink()
    return tmp_path


def write_archive(folder, entries):
    with zipfile.ZipFile(folder / "pytorch_model.bin", "w") as archive:
        for name, content in entries.items():
            archive.writestr(f"archive/{name}", content)


@pytest.mark.reference
def test_shards_of_views_and_shared_tensors_match_numpy(folder):
    torch = import_torch()
    tensors = torch.nn.Module().state_dict()  # an OrderedDict with an attribute
    for name, array in TENSORS.items():
        tensors[name] = torch.tensor(array)
    tensors["lm_head.weight"] = tensors["wte.weight"]
    tensors["wpe.weight"] = tensors["wpe.weight"].T.contiguous().T
    tensors["ln_f.bias"] = torch.cat([torch.ones(5), tensors["ln_f.bias"]])[5:]
    tensors["h.0.attn.bias"] = torch.ones(4, 4, dtype=torch.bool)
    tensors["h.0.attn.masked_bias"] = torch.tensor(-1e9)
    second = {"ln_f.weight": torch.nn.Parameter(tensors.pop("ln_f.weight").double())}
    torch.save(tensors, folder / "one.bin")
    torch.save(second, folder / "two.bin")
    shards = dict.fromkeys(tensors, "one.bin") | dict.fromkeys(second, "two.bin")
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    close(jt.load_pretrained(folder)[0](IDS), reference.forward(TENSORS, IDS)[0])


@pytest.mark.reference
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_is_read_exactly_and_a_short_storage_is_refused(folder, dtype):
    torch = import_torch()
    halves = {name: torch.tensor(TENSORS[name]).to(getattr(torch, dtype)) for name in TENSORS}
    torch.save(halves, folder / "pytorch_model.bin")
    close(jt.load_pretrained(folder)[0].embedding, halves["wte.weight"].float().numpy(), atol=0)

    with zipfile.ZipFile(folder / "pytorch_model.bin") as archive:
        entries = {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}
    write_archive(folder, entries | {"data/0": entries["data/0"][:-1]})
    with pytest.raises(ValueError, match=r"wte\.weight reaches past the end"):
        jt.load_pretrained(folder)


def test_a_pickle_that_calls_a_function_is_refused_and_not_run(folder):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(folder / "ran"),)

    content = pickle.dumps({"wte.weight": MakesAFolder()})
    write_archive(folder, {"data.pkl": content})
    with pytest.raises(ValueError, match=r"names \w+\.mkdir, which is never run"):
        jt.load_pretrained(folder)
    (folder / "pytorch_model.bin").write_bytes(content)
    with pytest.raises(ValueError, match=r"format of PyTorch before 1\.6"):
        jt.load_pretrained(folder)
    assert not (folder / "ran").exists()


@pytest.mark.parametrize(
    "content, message",
    [
        (pickle.dumps({"epoch": 3}), "more than tensors"),
        (pickle.dumps([]), "a dict of tensors"),
        (pickle.dumps({})[:-1], "damaged"),
        (b"}r\xff\xff\xff\x00.", "out of range"),
    ],
)
def test_a_pickle_of_anything_else_is_refused(folder, content, message):
    write_archive(folder, {"data.pkl": content})
    with pytest.raises(ValueError, match=message):
        jt.load_pretrained(folder)


def test_safetensors_are_preferred(tmp_path):
    (tmp_path / "pytorch_model.bin").write_text("never opened")
    model, _ = jt.load_pretrained(reference.write_checkpoint(tmp_path, TENSORS))
    close(model.embedding, TENSORS["wte.weight"])
