import stat
from pathlib import Path

import pytest

from aps_dspy import APSError
from aps_dspy.base.storage import Versioned, check_output, check_writable, keep_copy, write_text


class Memo(Versioned):
    FORMAT = "note"
    text: str = ""


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o664])
def test_a_file_and_its_copy_keep_their_permissions(permissions):
    write_text("a.json", "old")
    Path("a.json").chmod(permissions)
    copies = [keep_copy("a.json"), keep_copy("a.json")]
    write_text("a.json", "new")
    assert [(copy.name, copy.read_text()) for copy in copies] == [("a.1.json", "old"), ("a.2.json", "old")]
    assert {mode(path) for path in ["a.json", *copies]} == {permissions}


def test_a_new_file_has_the_usual_permissions():
    Path("usual").write_text("")
    write_text("ours", "")
    assert mode("ours") == mode("usual")


@pytest.mark.parametrize("path", ["file/out.json", "folder", "new/" + "x" * 300])
def test_a_path_that_cannot_be_written_is_refused(path):
    Path("file").touch()
    Path("folder").mkdir()
    with pytest.raises(APSError, match="can't be written"):
        check_writable(path)


def test_the_check_leaves_nothing_behind():
    check_writable("new/folder/out.json")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("content", [b"[1]", b'{"format": "other"}', b"\xff"])
def test_only_a_file_of_the_format_may_be_replaced(content):
    Memo().save("ours.json")
    Memo.check_replaceable("ours.json")
    Path("theirs.json").write_bytes(content)
    with pytest.raises(APSError, match="not a file that APS wrote"):
        Memo.check_replaceable("theirs.json")


def test_an_empty_file_holds_nothing_to_lose():
    Path("empty.json").touch()
    Memo.check_replaceable("empty.json")


def test_overwrite_replaces_any_file_but_one_that_is_read():
    Path("theirs.json").write_text("[1]")
    Path("link.json").symlink_to("theirs.json")
    check_output("theirs.json", Memo.is_in, overwrite=True, reads=["gsm8k", None])
    with pytest.raises(APSError, match="reads"):
        check_output("link.json", Memo.is_in, overwrite=True, reads=["theirs.json"])
