"""MkDocs hooks that add the pages from outside docs/, and generate the API reference."""

import ast
import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[1]
# Site page: its source in the repository.
EXTERNAL_PAGES = {
    "index.md": "README.md",
    "changelog.md": "CHANGELOG.md",
    "licence.md": "LICENSE",
    "model-card.md": "daft_jax/weights/README.md",
}
# Site page: its title, and the subpackages of daft_jax whose public names it documents.
API_PAGES = {
    "api/networks.md": ("Networks", ["models", "layers", "ops"]),
    "api/training.md": ("Training", ["training", "config"]),
    "api/inference.md": (
        "Inference and interop",
        ["inference", "segmentation", "interop", "reference", "runtime"],
    ),
    "api/evaluation.md": ("Metrics and evaluation", ["metrics", "evaluation", "comparison"]),
    "api/tracing.md": ("Tracing and features", ["corpus", "tracking", "features", "errors"]),
    "api/studies.md": ("Results and studies", ["output", "results", "analysis", "review"]),
}
# Documented names that the top-level package does not export.
SUBMODULE_NAMES = [
    "daft_jax.analysis.measures.angle_table",
    "daft_jax.models.encoders.Encoder",
    "daft_jax.ops.options.device_options",
    "daft_jax.reference.build_reference",
    "daft_jax.results.record.RecordingResult",
    "daft_jax.results.store.Results",
    "daft_jax.review.server.serve",
    "daft_jax.runtime.configure_process",
    "daft_jax.training.history.EpochRecord",
    "input_pipeline.errors.InputError",
]
# These names come first on their pages. The rest are grouped by module.
FEATURED_NAMES = {"DAFTNet", "fuse", "fit", "train", "pretrained", "Predictor", "evaluate", "trace"}


class FieldSignatures(griffe.Extension):
    """Gives Flax modules and msgspec structs the constructor signature of a dataclass."""

    def on_class_instance(self, *, cls: griffe.Class, **_: object) -> None:
        is_network = cls.path.startswith(("daft_jax.models.", "daft_jax.layers."))
        if (
            is_network or {"Struct", "ConfigSection"} & set(map(str, cls.bases))
        ) and not cls.decorators:
            decorator = griffe.ExprName("dataclasses.dataclass")
            cls.decorators.append(griffe.Decorator(decorator, lineno=None, endlineno=None))


def iter_public_paths() -> Iterator[str]:
    """Yield the dotted path at which each public name is defined."""
    for node in ast.parse((ROOT / "daft_jax/__init__.pyi").read_bytes()).body:
        if isinstance(node, ast.ImportFrom):
            yield from (f"daft_jax.{node.module}.{alias.name}" for alias in node.names)
    yield from SUBMODULE_NAMES


def generate_api_pages() -> dict[str, str]:
    """Return each API page's Markdown. A public name that belongs to no page is an error."""
    uri_by_package = {
        package: uri for uri, (_, packages) in API_PAGES.items() for package in packages
    }
    pages = {uri: f"# {title}\n\n" for uri, (title, _) in API_PAGES.items()}
    package_order = list(uri_by_package)

    def get_sort_key(path: str) -> tuple[bool, int]:
        _, package, *_, name = path.split(".")
        return name not in FEATURED_NAMES, package_order.index(package)

    for path in sorted(iter_public_paths(), key=get_sort_key):
        options = "    options: {inherited_members: true}\n" * path.endswith(".Markings")
        pages[uri_by_package[path.split(".")[1]]] += f"::: {path}\n{options}\n"
    return pages


def on_files(files: Files, config: MkDocsConfig) -> Files:
    pages = {uri: (ROOT / source).read_text("utf-8") for uri, source in EXTERNAL_PAGES.items()}
    pages["licence.md"] = f"# Licence\n\n```text\n{pages['licence.md']}```\n"
    for uri, content in (pages | generate_api_pages()).items():
        files.append(File.generated(config, uri, content=content))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Convert links that are relative to the repository's layout into links within the site."""
    source_path = EXTERNAL_PAGES.get(page.file.src_uri, f"docs/{page.file.src_uri}")
    uri_by_source = {source: uri for uri, source in EXTERNAL_PAGES.items()}

    def convert_link(match: re.Match[str]) -> str:
        target = posixpath.normpath(posixpath.join(posixpath.dirname(source_path), match[0]))
        return uri_by_source.get(target, target.removeprefix("docs/"))

    return re.sub(r"(?<=\]\()[\w./-]+(?=[#)])", convert_link, markdown)
