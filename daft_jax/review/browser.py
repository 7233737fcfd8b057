"""Opens the app in a browser without exposing its secret URL to the machine's other users."""

import contextlib
import html
import tempfile
import threading
import webbrowser
from collections.abc import Iterator
from pathlib import Path


@contextlib.contextmanager
def open_in_browser(url: str) -> Iterator[None]:
    """Open `url` through a private redirect file, which exists until the context exits.

    The URL itself is never passed to the browser, because any user can read a process's arguments.
    """
    with tempfile.TemporaryDirectory(prefix="daft-jax-") as directory:
        redirect_path = Path(directory, "review.html")
        redirect_path.write_text(f'<meta http-equiv="refresh" content="0;url={html.escape(url)}">')
        threading.Thread(target=webbrowser.open, args=[redirect_path.as_uri()], daemon=True).start()
        yield
