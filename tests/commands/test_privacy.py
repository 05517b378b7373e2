"""Tokens reach no file and no message, and what is meant for sharing names no path, recording or person."""

import os
import shutil
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from speechpt.audio.reading import read
from tests.support import command, contents, finetuning, listed, sentence, write_audio


class WithToken(SimpleHTTPRequestHandler):
    def send_head(self):
        if "token=SECRET" in self.path:
            return super().send_head()
        return self.send_error(403)

    def log_message(self, *_):
        pass


@pytest.fixture
def server(reference_data, monkeypatch):
    """Serves fairseq's small checkpoints, on loopback."""
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    folder = reference_data / "fairseq/checkpoints"
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(WithToken, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://anna:SECRET@127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_urls_token_reaches_no_file_and_no_message(server, labelled, capsys):
    url = f"{server}/pretrain_base.pt?token=SECRET/2"
    assert command("convert", url, "shared") == 0
    assert command("finetune", *finetuning(labelled, url, updates=3)) == 0
    assert command("finetune", *finetuning(labelled, url.replace("/2", "/3"))) == 0  # with a newly signed URL
    assert command("finetune", *finetuning(labelled, url), "--print-config") == 0
    assert command("convert", f"{server}/missing.pt?token=SECRET", "other") == 2
    said = "".join(capsys.readouterr())
    assert "Resuming" in said and "SECRET" not in said and "http://http" not in said
    assert not [name for name, content in contents(".").items() if b"SECRET" in content]


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("see https://u:p@host/a.pt?X-Amz-Signature=1&b=2: gone.", "see https://host/a.pt: gone."),
        ("url='https://TOKEN@host/a?sig'", "url='https://host/a'"),
        ("[gs://a,https://u:p@h/x?t=1,gs://b]", "[gs://a,https://h/x,gs://b]"),
        ("[s3://key:secret@bucket/a,b]", "[s3://bucket/a,b]"),
        ("abfs://container@account/why?.wav#start=1", "abfs://container@account/why?.wav#start=1"),
    ],
)
def test_secrets_are_removed_from_urls_and_names_are_not(text, shown):
    from speechpt.errors import without_secrets

    assert without_secrets(text) == shown


@pytest.mark.parametrize("listed_before", [False, True])
def test_a_packed_folder_names_no_path_recording_or_speaker(listed_before, tmp_path):
    rows = ["path,text,speaker,start,end"]
    for number in range(20):
        file = write_audio(Path(f"clinic/Jane_Doe_{number}.wav"), 24000, number)
        rows.append(
            f"{file},{sentence(number) * (number < 13)},Jane Doe {number % 5},{'0.2,1.2' if number % 2 else ','}"
        )
    Path("corpus.csv").write_text("\n".join(rows))
    if listed_before:
        assert command("manifest", "corpus.csv", "packed") == 0
    assert command("manifest", "corpus.csv", "packed", "--pack") == 0
    for private in (b"Jane", b"clinic", os.fsencode(tmp_path)):
        assert not [name for name, content in contents("packed").items() if private in content]
    shutil.move("packed", "uploaded")
    assert len(read(listed("valid", "uploaded")[0])) and len(set(Path("uploaded/train.spk").read_text().split())) > 1


def test_the_doctors_report_quotes_no_recordings_name():
    from speechpt.data.open_split import open_split
    from speechpt.diagnostics.report import failure
    from speechpt.errors import UserError
    from tests.support import tiny

    Path("train.tsv").write_text("/audio\na.wav\t16000\nJane Doe interview.wav\n")
    config = tiny(data=".")
    with pytest.raises(UserError, match="Jane") as raised:
        open_split(config.task, "train")
    assert "Jane" not in (detail := failure(raised.value, config).detail) and "line 3" in detail
