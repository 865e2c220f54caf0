"""Archives, made on the spot."""

import io
import tarfile
import zipfile

from tests.ops.corpus.making import voice
from voxrecipe.ops.corpus.audio import wav_bytes


def wav(seed=0):
    return wav_bytes(voice(seed=seed), 16000)


def tar(files, compression=""):
    """A value is a file's content, or the type and target of a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{compression}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                (member.type, member.linkname), content = content, b""
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def written_text(project):
    """All that a run left, but for the recipe itself."""
    files = (
        path for path in project.folder.rglob("*") if path.is_file() and path != project.recipe
    )
    return "".join(path.read_text(errors="replace") for path in files)
