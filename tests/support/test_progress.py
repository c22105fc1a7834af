import io
import sys

from nearkin.support.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_terminal_gets_one_line_with_a_bar(monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with Progress(delay=0) as progress:
        progress.total = 4
        for step in "abcd":
            progress.advance(step)
    shown = sys.stderr.getvalue()
    assert "[##########----------]   50%  b" in shown
    assert shown.count("\n") == 1


def test_nothing_is_shown_before_the_delay(capsys):
    with Progress(delay=1000) as progress:
        progress.advance("a")
    assert (progress.done, capsys.readouterr().err) == (1, "")
