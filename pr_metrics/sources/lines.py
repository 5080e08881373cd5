"""A text file as blocks of whole lines in UTF-8, so that memory does not grow with the file."""

import codecs
import re
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from typing import Any

import numpy as np
import polars as pl

from pr_metrics import storage
from pr_metrics.errors import DamagedError, UnreadableError, shareable
from pr_metrics.plumbing.arrays import in_chunks
from pr_metrics.sources.columnar import Span
from pr_metrics.sources.files import compression_of
from pr_metrics.sources.source import Source

BLOCK_BYTES = 8 << 20
LONGEST_ROW = 64 << 20
GZIP = b"\x1f\x8b"
_FIRST_BYTES = 256 << 10
"""The first block is small, since often only the header is asked for."""


def blocks(
    path: str, encoding: str, is_one_value: bool = False, within: Span | None = None
) -> Generator[bytes, None, None]:
    """Yield the file in blocks of whole lines, with every kind of line end made a line feed.

    `within` is a range of bytes.
    """
    rest = b""
    with closing(_in_utf8(path, encoding, within)) as chunks:
        for chunk in chunks:
            if b"\0" in chunk:
                raise _wrong_encoding(encoding, "it holds NUL bytes")
            # A final CR may be half of a CRLF.
            end = max(chunk.rfind(b"\n"), chunk.rfind(b"\r", 0, -1)) + 1
            if end:
                yield _tidied(b"".join((rest, memoryview(chunk)[:end])), encoding)
                rest = chunk[end:]
            elif len(rest := rest + chunk) > LONGEST_ROW and not is_one_value:
                raise UnreadableError(
                    shareable(
                        f"A line is longer than {LONGEST_ROW >> 20} MB. Check the dataset's "
                        "`format`."
                    )
                )
    if rest:
        yield _tidied(rest + b"\n", encoding)


def blocks_of_piece(source: Source, encoding: str, span: Span) -> Generator[bytes, None, None]:
    """Yield the blocks between two of the file's `cuts`."""
    lines, (start, stop) = span[0], (source.cuts[line] for line in span)
    for block in blocks(source.path, encoding, within=(start, stop)):
        lines += count_lines(block)
        yield block
    if lines != span[1] and stop < source.size:
        raise DamagedError("the lines after these would get wrong numbers")


def count_lines(block: bytes) -> int:
    chunks = in_chunks(np.frombuffer(block, np.uint8))
    return sum(int(np.count_nonzero(chunk == ord("\n"))) for chunk in chunks)


def whole_text(path: str, encoding: str) -> bytes:
    """Load a file that can only be parsed whole."""
    text = b"".join(_in_utf8(path, encoding))
    if b"\0" in text:
        raise _wrong_encoding(encoding, "it holds NUL bytes")
    return _tidied(text, encoding)


def start_of(path: str, encoding: str) -> bytes:
    with closing(_in_utf8(path, encoding)) as chunks:
        return next(chunks, b"").removeprefix(codecs.BOM_UTF8)


def numbered_lines(block: bytes, first: int) -> pl.DataFrame:
    """Split a block into a table of `text` and `line`, which counts from `first`."""
    # An empty line goes first, since polars takes some first bytes for a mark of compression.
    text = pl.scan_lines(b"\n" + block, name="text").collect()[1:]
    return text.with_columns(line=pl.int_range(first, first + text.height, dtype=pl.Int64))


def arrow_input(block: bytes) -> Any:
    """Copy a block into Arrow's memory, since Arrow's threads may outlive the Python object."""
    import pyarrow as pa

    buffer = pa.allocate_buffer(len(block))
    memoryview(buffer).cast("B")[:] = block
    return pa.BufferReader(buffer)


def _tidied(block: bytes, encoding: str) -> bytes:
    # Arrow passes UTF-8 through without checking it.
    if not block.isascii():
        with _decoding(encoding):
            block.decode()
    if b"\r" in block:
        block = block.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    # Files that were joined end to end keep a byte-order mark each.
    if b"\xef" in block and codecs.BOM_UTF8 in block:
        block = re.sub(b"(?m)^(?:\xef\xbb\xbf)+", b"", block)
    return block


def _in_utf8(path: str, encoding: str, within: Span | None = None) -> Generator[bytes, None, None]:
    import pyarrow as pa

    try:
        "".encode(encoding)
    except (LookupError, ValueError):
        raise UnreadableError(
            shareable(
                f"`read.encoding` is {encoding!r}, which is no encoding. Try utf-8, cp1252 or "
                "utf-16."
            )
        ) from None
    with storage.named_failures(path), storage.open_input(path) as file, _decoding(encoding):
        # Exports often write gzip under a name that does not say so.
        compression = compression_of(path) or ("gzip" if file.read(2) == GZIP else None)
        file.seek(0)
        piece = file.get_stream(within[0], within[1] - within[0]) if within else file
        stream = pa.input_stream(piece, compression=compression)
        stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
        size = min(_FIRST_BYTES, BLOCK_BYTES)
        while chunk := stream.read(size):
            yield chunk
            size = BLOCK_BYTES


@contextmanager
def _decoding(encoding: str) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        # The text around it may be of a column that is not used.
        raise _wrong_encoding(encoding, f"it has the byte {error.object[error.start]:#x}") from None
    except UnicodeError as error:
        raise _wrong_encoding(encoding, str(error)) from None
    except OSError as error:
        if not re.match("zlib|ZSTD|bz2|Truncated compressed", str(error)):
            raise
        raise UnreadableError(
            shareable(
                f"The compressed data is damaged or cut short ({error}). Write the file again."
            )
        ) from None


def _wrong_encoding(encoding: str, detail: str) -> UnreadableError:
    return UnreadableError(
        shareable(
            f"The file is not {encoding} text: {detail}. "
            "Set `read.encoding`, for instance to cp1252 or utf-16."
        )
    )
