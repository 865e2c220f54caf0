"""Unpack tar and zip files. Only ordinary files are made: no link, device or permission."""

import gzip
import lzma
import posixpath
import stat
import tarfile
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

from voxrecipe.ops.fetch.unpacking import Unpacking, safe_name
from voxrecipe.runner.api import UserError, count, first_few

SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tbz2", ".tar.xz", ".txz", ".zip")

_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile),
    *(EOFError, zlib.error, lzma.LZMAError),
)
_UTF8_FLAG = 0x800
_LONGEST_LINK = 4096

_Links = dict[str, str | None]
"""From a member that is no ordinary file to the member that it stands for, if any."""


class Damaged(UserError):
    pass


def is_archive(path: Path) -> bool:
    return _is_zip(path) or tarfile.is_tarfile(path)


def unpack(path: Path, into: Unpacking) -> None:
    try:
        links = _unzip(path, into) if _is_zip(path) else _untar(path, into)
    except (NotImplementedError, RuntimeError) as error:  # Encrypted, or an unknown method.
        raise UserError(f"{into.name}: cannot be unpacked ({error}). Unpack it by hand.") from error
    except (*_DAMAGE, OSError) as error:
        if isinstance(error, OSError) and error.errno:  # bz2 reports damage with none.
            raise
        reason = str(error).partition("\n")[0].rstrip(":")
        raise Damaged(
            f"{into.name}: is cut short, damaged, or no archive ({reason}). Get a new copy."
        ) from error

    left_out = []
    for name, target in links.items():
        inside = target and not target.startswith(("/", "../")) and target != name
        if inside and (original := into.folder / str(target)).is_file():
            with original.open("rb") as content:
                into.write(name, content)
        else:
            left_out.append(name)
    if left_out:
        what = count(len(left_out), "link")
        into.warn(f"{what} to no file inside it left out: {', '.join(first_few(left_out, 5))}")


def _is_zip(path: Path) -> bool:
    """`is_zipfile` would also accept a tar that ends with a zip."""
    with path.open("rb") as file:
        return file.read(4) in (b"PK\3\4", b"PK\5\6")


def _untar(path: Path, into: Unpacking) -> _Links:
    links: _Links = {}
    with tarfile.open(path) as archive:
        for member in archive:
            name = safe_name(member.name, into.name)
            if member.isfile() and (content := archive.extractfile(member)):
                into.write(name, content)
                continue
            into.spend(tarfile.BLOCKSIZE)
            if member.issym() or member.islnk():
                links[name] = _target(name if member.issym() else "", member.linkname)
            elif not member.isdir():
                links[name] = None
        # tarfile takes a missing or garbled header for the end, and leaves gzip's checksum unread.
        stream = archive.fileobj
        assert stream
        is_whole = stream.tell() >= archive.offset + tarfile.BLOCKSIZE
        while is_whole and (block := stream.read(1 << 20)):
            into.spend(len(block))
            is_whole = not block.strip(b"\0")
        if not is_whole:
            raise tarfile.ReadError("it does not end as a tar file does")
    return links


def _unzip(path: Path, into: Unpacking) -> _Links:
    links: _Links = {}
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name = member.filename
            if not member.flag_bits & _UTF8_FLAG:  # macOS writes UTF-8 without saying so.
                with suppress(UnicodeError):
                    name = name.encode("cp437").decode()
            if name.endswith(("/", "\\")):
                continue
            name = safe_name(name, into.name)
            with archive.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    links[name] = _target(
                        name, content.read(_LONGEST_LINK).decode(errors="replace")
                    )
                else:
                    into.write(name, content)
    return links


def _target(link: str, points_to: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(link), points_to))
