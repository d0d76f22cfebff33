"""Loading by name, from a small imitation of the hub on this machine."""

import hashlib
import http.server
import threading

import pytest
from huggingface_hub import constants

import jaxtutor as jt
from tests.io import reference

NAME = "someone/tiny"
TENSORS = reference.random_tensors()


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the server's `folder` as a repository, and fails for the names in its `broken`."""

    def do_HEAD(self):
        path = self.server.folder / self.path.rpartition("/")[2]
        self.server.asked.append(path.name)
        content = path.read_bytes() if path.is_file() else b""
        status = 200 if path.is_file() else 404
        self.send_response(501 if path.name in self.server.broken else status)
        if not path.is_file() and path.name not in self.server.broken:
            self.send_header("X-Error-Code", "EntryNotFound")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", hashlib.sha256(content).hexdigest())
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return content

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    server = http.server.HTTPServer(("127.0.0.1", 0), Hub)
    server.folder, server.broken, server.asked = tmp_path / "repository", set(), []
    server.folder.mkdir()
    reference.write_checkpoint(server.folder, TENSORS)
    address = f"http://127.0.0.1:{server.server_port}"
    template = address + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", address)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def test_an_unusable_adapter_on_the_hub_is_refused_with_or_without_its_base(hub):
    (hub.folder / "adapter_config.json").write_text("{}")
    with pytest.raises(ValueError, match="PEFT adapter"):
        jt.load_pretrained(NAME)
    assert "model.safetensors" not in hub.asked
    (hub.folder / "config.json").unlink()
    with pytest.raises(ValueError, match="PEFT adapter"):
        jt.load_pretrained("someone/adapter")


def test_a_hub_that_cannot_say_whether_there_is_an_adapter_is_an_error(hub):
    hub.broken.add("adapter_config.json")
    with pytest.raises(ConnectionError, match="adapter_config.json"):
        jt.load_pretrained(NAME)


@pytest.mark.parametrize("how", ["the hub is down", "there is no connection"])
def test_a_cached_model_with_no_tokenizer_loads_offline(hub, how):
    (hub.folder / "tokenizer.json").unlink()
    with pytest.warns(UserWarning, match="has no tokenizer.json, so"):
        online, _ = jt.load_pretrained(NAME)
    hub.asked.clear()
    hub.broken.add("config.json")
    if how == "there is no connection":
        hub.shutdown()
        hub.server_close()
    with pytest.warns(UserWarning, match="out of reach, so the tokenizer is None"):
        offline, tokenizer = jt.load_pretrained(NAME)
    assert tokenizer is None and not jt.diff(online, offline)
    assert len(hub.asked) <= 1
