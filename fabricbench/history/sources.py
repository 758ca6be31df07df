"""Finds the saved results in folders and buckets."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from io import BytesIO
from mmap import ACCESS_READ, mmap
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from fabricbench.collect.store import open_bucket
from fabricbench.errors import BadInputError, EnvironmentFailedError
from fabricbench.results.decoding import joined, text_chunks
from fabricbench.results.files import MAX_JSON_BYTES, MEASUREMENTS_FILE

Content = bytes | mmap
_BUCKET = "gs://"
_CHECK_ACCESS = "Check its name, and that your default credentials may list and read its objects."


class Source(NamedTuple):
    """One file that may hold a result."""

    name: str
    fetch: Callable[[], Content]
    # When it was written, in seconds since the epoch.
    written: Callable[[], float]

    @property
    def is_in_a_bucket(self) -> bool:
        return self.name.startswith(_BUCKET)

    @property
    def folder(self) -> str:
        """For a file that is where it was saved, the id of its run."""
        return PurePath(self.name).parent.name

    def read(self) -> Content:
        """As UTF-8. A file as it was saved needs no decoding, which would take as long as parsing it."""
        if (data := self.fetch())[:2] == b"{\n":
            return data
        return bytes(joined(text_chunks(BytesIO(data), self.name), MAX_JSON_BYTES, _too_large(self.name)))


def sources_in(paths: list[str], skip: Callable[[str], None]) -> list[Source]:
    """Those on disk come first, so that their copies in a bucket need no download. `skip` hears what is unreadable."""
    buckets = [path for path in paths if path.startswith(_BUCKET)]
    found = [source for path in paths if path not in buckets for source in _on_disk(path, skip)]
    found += [source for path in buckets for source in _in_bucket(path)]
    return list({source.name: source for source in found}.values())


def _may_be_a_result(name: str) -> bool:
    name = name.lower().removesuffix(".gz")
    # macOS leaves a hidden file beside each that it copies.
    return name.endswith(".json") and name != MEASUREMENTS_FILE and not name.startswith(".")


def _on_disk(path: str, skip: Callable[[str], None]) -> Iterator[Source]:
    if not os.path.exists(path):  # noqa: PTH110, which raises on a long name
        raise BadInputError(
            f"{path or 'An empty path'} does not exist. Name a folder of results, or gs://BUCKET/STACK."
        )
    files = [] if Path(path).is_dir() else [Path(path)]
    for folder, folders, names in os.walk(path, onerror=partial(_unreadable, skip)) if not files else ():
        for link in (each for name in folders if (each := Path(folder, name)).is_symlink()):
            if not link.resolve().is_relative_to(Path(path).resolve()):
                skip(f"{link} links to a folder elsewhere. To read that, name it too.")
        files += [Path(folder, name) for name in names if _may_be_a_result(name)]
    return (Source(str(file), partial(_content, file), partial(os.path.getmtime, file)) for file in sorted(files))


def _content(file: Path) -> Content:
    """Mapped, since of most merged results only the end is looked at."""
    try:
        if (size := file.stat().st_size) > MAX_JSON_BYTES:
            raise BadInputError(_too_large(str(file)))
        if not file.is_file():
            raise BadInputError(f"{file} is not a plain file.")
        with file.open("rb") as stream:
            return mmap(stream.fileno(), 0, access=ACCESS_READ) if size else b""
    except OSError as error:
        raise BadInputError(f"Cannot read {file}: {error.strerror}.") from None


def _unreadable(skip: Callable[[str], None], error: OSError) -> None:
    skip(f"Cannot read {error.filename}: {error.strerror}.")


def _in_bucket(url: str) -> list[Source]:
    name, _, path = url.removeprefix(_BUCKET).partition("/")
    if not name:
        raise BadInputError(f"{url} names no bucket. Write gs://BUCKET or gs://BUCKET/STACK.")
    # Or the stack `prod` would bring `prod-old` along.
    prefix = path if not path or _may_be_a_result(PurePath(path).name) else f"{path.rstrip('/')}/"
    try:
        blobs = open_bucket(None, name).list_blobs(prefix=prefix, fields="items(name,size,updated),nextPageToken")
        results = [blob for blob in blobs if _may_be_a_result(PurePath(blob.name).name)]
    except Exception as error:
        raise EnvironmentFailedError(f"Cannot list {url}: {str(error)[:400].rstrip('.')}. {_CHECK_ACCESS}") from None
    return [_object(blob, f"{_BUCKET}{name}/{blob.name}") for blob in results]


def _object(blob: Any, name: str) -> Source:
    return Source(name, partial(_download, blob, name), lambda: float(blob.updated.timestamp()))


def _download(blob: Any, name: str) -> bytes:
    """A failure ends the command. The file is not damaged, and a history without it could hide a fault."""
    if (blob.size or 0) > MAX_JSON_BYTES:
        raise BadInputError(_too_large(name))
    try:
        return bytes(blob.download_as_bytes())
    except Exception as error:
        raise EnvironmentFailedError(f"Cannot read {name}: {str(error)[:400].rstrip('.')}. {_CHECK_ACCESS}") from None


def _too_large(name: str) -> str:
    return f"{name} is over the limit of 64 MiB for JSON."
