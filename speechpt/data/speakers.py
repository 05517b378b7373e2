"""Who speaks in each of a manifest's rows."""

from speechpt.data.manifest import Manifest
from speechpt.errors import without_secrets
from speechpt.util.console import count, say
from speechpt.util.text_files import read_lines, unquote


def read_speakers(manifest: Manifest) -> list[str]:
    """Return a name for each row, from `<split>.spk`. It is empty where the speaker is not known."""
    return [name for part in manifest.parts for name in _of_one_corpus(part)]


def _of_one_corpus(manifest: Manifest) -> list[str]:
    file, rows = manifest.labels("spk"), len(manifest)
    if not file.exists():
        return [""] * rows
    names = [" ".join(unquote(line.strip()).split()) for line in read_lines(file)]
    while len(names) > rows and not names[-1]:
        names.pop()
    if len(names) != rows:
        say(
            f"Warning: passing over {file}, which has {count(len(names), 'line')} for {count(rows, 'clip')}. Give each "
            f"row of {manifest.file.name} one line, with no title, or run `speechpt manifest` again."
        )
        return [""] * rows
    if manifest.corpus and manifest.clip(0).member:  # one of several packed corpora, which each number theirs from 1
        return [name and f"{without_secrets(manifest.corpus)}: {name}" for name in names]
    return names
