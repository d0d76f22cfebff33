"""Loading a branch or a commit, from a small imitation of the hub on this machine."""

import hashlib
import http.server
import json
import threading
import urllib.parse
import warnings

import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

import jaxtutor as jt
from jaxtutor.io.pretrained import fetch
from tests.io import reference
from tests.support import close

NAME = "someone/tiny"
FINAL = reference.random_tensors()
EARLY = {name: tensor / 2 for name, tensor in FINAL.items()}
FINAL_COMMIT, EARLY_COMMIT = "f" * 40, "e" * 40


class HubWithBranches(http.server.BaseHTTPRequestHandler):
    """Serves a folder for each commit. The server's `branches` give each branch's commit."""

    def do_HEAD(self):
        *_, revision, name = map(urllib.parse.unquote, self.path.split("/"))
        commit = self.server.branches.get(revision, revision)
        path = self.server.folder / commit / name
        content = path.read_bytes() if path.is_file() else b""
        self.send_response(200 if path.is_file() else 404)
        if not path.parent.is_dir():
            self.send_header("X-Error-Code", "RevisionNotFound")
        else:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            if not path.is_file():
                self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        content = self.do_HEAD()
        if self.path.endswith("/config.json"):
            self.server.branches |= self.server.moves_after_the_config
        self.wfile.write(content)

    def log_message(self, *args):
        pass


def write_early_checkpoint(folder):
    """Writes a model in which the weights, the tokenizer and the end token are all other ones."""
    (reference.write_checkpoint(folder, EARLY) / "model.safetensors").unlink()
    shards = {name: f"part-{index % 2}.safetensors" for index, name in enumerate(EARLY)}
    for shard in set(shards.values()):
        save_file({name: EARLY[name] for name in EARLY if shards[name] == shard}, folder / shard)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    (folder / "generation_config.json").write_text('{"eos_token_id": 7}')
    tokenizer = folder / "tokenizer.json"
    tokenizer.write_text(tokenizer.read_text().replace('"w3"', '"early"'))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), HubWithBranches)
    server.folder = tmp_path / "commits"
    server.branches = {"main": FINAL_COMMIT, "step1000": EARLY_COMMIT, "refs/pr/1": EARLY_COMMIT}
    server.moves_after_the_config = {}
    for commit in (FINAL_COMMIT, EARLY_COMMIT):
        (server.folder / commit).mkdir(parents=True)
    reference.write_checkpoint(server.folder / FINAL_COMMIT, FINAL, eos_token_id=1)
    write_early_checkpoint(server.folder / EARLY_COMMIT)

    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def check_is_early(model, tokenizer):
    close(model.embedding, EARLY["wte.weight"])
    close(model.embed.position_table, EARLY["wpe.weight"])  # this is in the other shard
    assert model.config.end_tokens == (7,) and tokenizer.encode("early") == [3]


@pytest.mark.parametrize("revision", ["step1000", "refs/pr/1", EARLY_COMMIT])
def test_every_file_comes_from_the_revision_even_if_its_branch_moves(hub, revision):
    hub.moves_after_the_config = dict.fromkeys(hub.branches, FINAL_COMMIT)
    check_is_early(*jt.load_pretrained(NAME, revision=revision))


def test_fetched_revisions_stay_apart_without_the_hub(hub):
    fetch(NAME)
    fetch(NAME, "step1000")
    hub.shutdown()
    hub.server_close()
    check_is_early(*jt.load_pretrained(NAME, revision="step1000"))
    check_is_early(*jt.load_pretrained(NAME, revision=EARLY_COMMIT))
    final, _ = jt.load_pretrained(NAME)
    close(final.embedding, FINAL["wte.weight"])
    assert final.config.end_tokens == (1,)


def test_a_revision_that_is_not_there_never_gives_the_main_branch(hub, monkeypatch):
    fetch(NAME)
    with pytest.raises(FileNotFoundError, match="has no revision 'step999'"):
        jt.load_pretrained(NAME, revision="step999")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConnectionError, match="at the revision 'step1000'"):
        jt.load_pretrained(NAME, revision="step1000")


def test_a_step_that_holds_the_final_weights_gets_a_warning(hub):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        jt.load_pretrained(NAME, revision="step1000")
    assert not [warning for warning in caught if "main branch" in str(warning.message)]
    hub.branches["step0"] = FINAL_COMMIT
    with pytest.warns(UserWarning, match="same file at 'step0' as on the main branch"):
        jt.load_pretrained(NAME, revision="step0")


@pytest.mark.parametrize("revision", [1000, "", "../main"])
def test_a_revision_that_is_no_name_is_refused(hub, revision):
    with pytest.raises(ValueError, match="revision is a branch, a tag or a commit"):
        jt.load_pretrained(NAME, revision=revision)


def test_a_folder_has_no_revisions(tmp_path):
    with pytest.raises(ValueError, match="is a folder, so it has no revision 'main'"):
        jt.load_pretrained(reference.write_checkpoint(tmp_path, FINAL), revision="main")
