import queue
from pathlib import Path

from daft_jax.review.browser import open_in_browser


def test_open_in_browser_passes_only_a_private_redirect_file(monkeypatch):
    opened_urls = queue.Queue()
    monkeypatch.setattr("webbrowser.open", opened_urls.put)
    with open_in_browser("http://127.0.0.1:1/secret/"):
        redirect_path = Path.from_uri(opened_urls.get(timeout=60))
        assert "url=http://127.0.0.1:1/secret/" in redirect_path.read_text()
        assert "secret" not in str(redirect_path)
        assert redirect_path.parent.stat().st_mode & 0o077 == 0
    assert not redirect_path.exists()
